"""Jobs that Oarlock 0.1.0 started, and that were killed with SIGKILL, resume under this version."""

import os
import shutil
from pathlib import Path

import pytest

import oarlock
from oarlock.datasets import run_dataset
from tests.datasets.tables import read_table

VERSION_0_1_0 = Path(__file__).with_name("version_0_1_0")  # do not regenerate: users have directories in this format
MULTISLOT_ARGUMENTS = {"slots": ["id", "x"], "key": "id"}


@pytest.fixture(autouse=True)
def job_directory(tmp_path, monkeypatch):
    """A job id includes modification times, which were 0 when the jobs started."""
    monkeypatch.chdir(shutil.copytree(VERSION_0_1_0, tmp_path / "jobs"))
    for path in Path().rglob("*"):
        os.utime(path, ns=(0, 0))


def assert_affine_job_resumed(summary, output_name):
    assert 3 <= summary.resumed < summary.rows
    assert (summary.failed, summary.first_error.partition(":")[0]) == (1, "row1")
    expected = [(f"row{n}", None if n == 1 else [2 * n + 2] * 4) for n in range(20)]
    assert [(row["key"], row["y"]) for row in read_table(Path(output_name))] == expected


@pytest.mark.parametrize("options", [{}, {"device": "cuda", "autotune": False}], ids=["cpu", "gpu"])
def test_job_started_from_model_path_resumes(list_used_gpus, options):
    summary = run_dataset("affine", "rows.txt", "from_path.parquet", **MULTISLOT_ARGUMENTS, **options)
    assert_affine_job_resumed(summary, "from_path.parquet")


def test_job_started_from_loaded_model_resumes():
    with oarlock.load("affine", input_shapes={"x": [-1, 4]}) as model:
        summary = run_dataset(model, "rows.txt", "from_model.jsonl", **MULTISLOT_ARGUMENTS)
    assert_affine_job_resumed(summary, "from_model.jsonl")


def test_pipeline_job_resumes():
    summary = run_dataset("classifier", "images.jsonl", "from_pipeline.jsonl", top_k=1)
    assert 3 <= summary.resumed < summary.rows
    result = {"classes": [{"class_id": 1, "label": "green", "score": 1.0}]}
    expected = [{"key": f"images.jsonl:{n}", "result": result, "error": None} for n in range(1, 21)]
    assert read_table(Path("from_pipeline.jsonl")) == expected
