import threading
import time
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import oarlock
from oarlock.engines import release_activations
from oarlock.process.memory import MemorySample, should_trim
from oarlock.serving.request_context import RequestContext
from oarlock.serving.scheduler.job import FunctionJob
from oarlock.serving.scheduler.scheduler import Scheduler
from oarlock.serving.scheduler.state import QueueSize
from tests.support import tiny_models
from tests.support.answers import assert_same_answer


def test_releasing_activations_during_runs_changes_no_output(tmp_path):
    model_directory, rng = tiny_models.save(tiny_models.mlp(), tmp_path / "m"), np.random.default_rng(0)
    requests = [{"x": rng.standard_normal((row_count, 256), "float32")} for row_count in rng.integers(1, 300, 200)]
    with oarlock.load(model_directory, engine="onnxruntime") as model:
        expected_outputs = [model.run(feeds)["y"] for feeds in requests]
    is_finished = threading.Event()

    def release_repeatedly():
        while not is_finished.wait(0.0002):
            release_activations()

    with oarlock.load(model_directory, engine="onednn") as model, ThreadPoolExecutor(3) as executor:
        releasing = executor.submit(release_repeatedly)
        try:
            results = list(executor.map(model.run, requests))
        finally:
            is_finished.set()
        releasing.result()
    for result, expected in zip(results, expected_outputs, strict=True):
        assert_same_answer(result["y"], expected)


@pytest.mark.parametrize(
    ("current", "expected"),
    [
        (MemorySample(1, 224 << 20, run_size_change_count=1), True),
        (MemorySample(1, 224 << 20, run_size_change_count=0), False),
        (MemorySample(1, 100 << 20, run_size_change_count=1), False),
        (MemorySample(31, 0, run_size_change_count=0), True),
    ],
)
def test_growth_is_trimmed_early_only_while_requests_vary_in_size(current, expected):
    assert should_trim(MemorySample(0, 0, 0), current) == expected


def test_scheduler_counts_changes_of_run_size():
    scheduler, counts = Scheduler(1, 1000, QueueSize(1)), []
    queue = scheduler.create_queue("cpu", 0, 0)
    for run_bytes in (10, 10, 10, 20):
        scheduler.run_job(queue, FunctionJob(RequestContext("test", time.monotonic), lambda *_: None, 0, run_bytes))
        counts.append(scheduler.run_size_change_count)
    assert counts == [1, 1, 1, 2]
