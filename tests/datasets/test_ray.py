"""`oarlock run --ray` on two nodes, one of which is killed during the job, and then on a node with a fake GPU."""

import os

import numpy as np
import pytest

from oarlock.datasets import run_dataset
from tests.datasets.tables import read_table, write_table
from tests.support import tiny_models
from tests.support.answers import assert_same_answer
from tests.support.data import REPOSITORY
from tests.support.other_programs import isolated, output, program

pytestmark = [pytest.mark.slow, pytest.mark.timeout(600)]


def test_ray_output_matches_local_output_after_node_failure(tmp_path):
    python = program("python", "ray")
    model = tiny_models.save(tiny_models.mlp((8, 2048, 2048, 2048, 4)), tmp_path / "model")
    x = np.random.default_rng(0).standard_normal((60_000, 8)).tolist()
    rows = [{"x": row if n % 1000 else row[:7]} for n, row in enumerate(x)]
    run_dataset(model, write_table(tmp_path / "in.parquet", rows, row_group_size=2000), tmp_path / "local.parquet")
    run_dataset(model, write_table(tmp_path / "in.txt", rows[:300]), tmp_path / "local.jsonl")

    # Ray probes the addresses of clouds' metadata services regardless of its settings, so it runs without a network.
    packages = os.pathsep.join(str(REPOSITORY / name) for name in ("server", "client", "."))
    environment = os.environ | {"PYTHONPATH": packages, "RAY_USAGE_STATS_ENABLED": "0", "HOME": str(tmp_path)}
    script = REPOSITORY / "tests/datasets/ray_cluster_job.py"
    job_output = output(*isolated(), python, script, cwd=tmp_path, env=environment, timeout=500)
    assert "killed a node that had an actor" in job_output

    for ray_path in (tmp_path / "ray.parquet", tmp_path / "ray.jsonl", tmp_path / "ray_gpu.jsonl"):
        local_rows, ray_rows = read_table(ray_path.with_stem("local")), read_table(ray_path)
        assert [(row["key"], row["error"]) for row in ray_rows] == [(row["key"], row["error"]) for row in local_rows]
        assert_same_answer(*(np.array([row["y"] for row in table if row["y"]]) for table in (ray_rows, local_rows)))
