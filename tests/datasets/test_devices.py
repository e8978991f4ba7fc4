"""Data set jobs on fake GPUs. test_ray.py checks the actors' GPU reservations on a real cluster."""

import pickle

import pytest

from oarlock.datasets import job
from oarlock.runtime import Model
from tests.datasets.tables import run_and_read, write_table
from tests.support import tiny_models

EXPECTED_OUTPUTS = [[2 * n + 2] * 4 for n in range(300)]


@pytest.fixture
def gpu_model(tmp_path):
    return tiny_models.save(tiny_models.affine(), tmp_path / "model", "device: cuda:1")


@pytest.fixture
def input_path(tmp_path):
    return write_table(tmp_path / "in.jsonl", [{"x": [n] * 4} for n in range(300)])


def test_local_threads_share_one_model_on_gpu(gpu_model, input_path, list_used_gpus, monkeypatch):
    models, run_model = set(), Model.run

    def record_and_run(model, *arguments, **options):
        models.add(model)
        return run_model(model, *arguments, **options)

    monkeypatch.setattr(Model, "run", record_and_run)
    assert [row["y"] for row in run_and_read(gpu_model, input_path, threads=3)] == EXPECTED_OUTPUTS
    assert [model.device for model in models] == list_used_gpus() == ["cuda:1"]


def test_ray_driver_uses_no_gpu_and_actor_uses_its_first(gpu_model, input_path, list_used_gpus, monkeypatch):
    def run_actor_in_process(address, create_worker, shards, start_row, uses_gpu):
        assert uses_gpu and list_used_gpus() == []
        return pickle.loads(pickle.dumps(create_worker))().run_shards(shards, start_row)

    monkeypatch.setattr(job, "run_on_ray", run_actor_in_process)
    assert [row["y"] for row in run_and_read(gpu_model, input_path, ray="auto", engine="torch")] == EXPECTED_OUTPUTS
    assert list_used_gpus() == ["cuda:0"]
