"""Memory, threads, start-up and message sizes."""

import os
import statistics

import numpy as np
import pytest

from oarlock_client import Client, ResourceExhaustedError
from tests.support import tiny_models
from tests.support.data import shared
from tests.support.gated import gated_server
from tests.support.server import running_server

RESIDENT_METRIC = "process_resident_memory_bytes"


def assert_memory_plateaus(resident_samples):
    _, second_quarter, _, last_quarter = (statistics.median(quarter) for quarter in np.array_split(resident_samples, 4))
    assert last_quarter <= 1.05 * second_quarter, resident_samples


@pytest.mark.slow  # oneDNN's kernel cache takes a thousand shapes to fill
@pytest.mark.timeout(1800)
@pytest.mark.parametrize("model", [None, "ocrv4_rec"])
def test_memory_plateaus_over_random_shapes(tmp_path, model):
    model_directory = (
        shared("models", model) if model else tiny_models.save(tiny_models.make_conv_program(), tmp_path / "m")
    )
    with running_server(model_directory, "--engine", "onednn", "--model-name", "m") as server:
        resident_samples = []
        for request_index, width in enumerate(np.random.default_rng(0).integers(32, 960, 5000)):
            server.client.run("m", {"x": np.ones((1, 3, 48, width), "float32")})
            if request_index % 100 == 0:
                resident_samples.append(server.metric(RESIDENT_METRIC))
    assert_memory_plateaus(resident_samples)


@pytest.mark.parametrize("cycle_count", [40, pytest.param(200, marks=pytest.mark.slow)])
def test_memory_and_threads_plateau_over_reloads(tmp_path, cycle_count):
    model_directory = tiny_models.save(tiny_models.mlp((256, 1024, 10)), tmp_path / "m")
    with running_server(model_directory, "--engine", "onednn", "--model-control") as server:
        resident_samples, thread_counts = [], []
        for _ in range(cycle_count):
            server.http.post("/v2/repository/models/m/load").raise_for_status()
            server.client.run("m", {"x": np.ones((1, 256), "float32")})
            server.http.post("/v2/repository/models/m/unload").raise_for_status()
            samples = server.metrics()
            assert not [sample for sample in samples if sample.labels.get("model")]
            by_name = {sample.name: sample.value for sample in samples}
            resident_samples.append(by_name[RESIDENT_METRIC])
            thread_counts.append(by_name["process_threads"])
    assert_memory_plateaus(resident_samples)
    # Thread pools grow slightly, whereas a leak adds a thread per cycle.
    assert thread_counts[-1] - thread_counts[cycle_count // 4] < cycle_count // 4


def test_thread_count_follows_affinity_mask_and_is_logged(tmp_path):
    """A test cannot set a quota, so tests/system covers cgroup files. The server gets one budget from both limits."""
    single_threaded = ["taskset", "--cpu-list", str(min(os.sched_getaffinity(0)))]
    with running_server(tiny_models.save(tiny_models.affine(), tmp_path / "m"), prefix=single_threaded) as server:
        assert server.logs("listening")[0]["threads"] == server.metric("oarlock_run_slots") == 1


def test_requests_after_warmup_compile_nothing(serve):
    server = serve("warmup_shapes: [{x: [2, 3, 32, 32]}]", m=tiny_models.make_conv_program())
    initial_cache_bytes = server.metric("oarlock_compile_cache_bytes")
    for _ in range(10):
        server.client.run("m", {"x": np.ones((2, 3, 32, 32), "float32")})
    assert server.metric("oarlock_context_cache_total", result="miss") == 0
    assert server.metric("oarlock_compile_cache_bytes") <= initial_cache_bytes


@pytest.mark.parametrize("shape", [(1, 3, 640, 640), (1, 8, 40, 6625)])
def test_grpc_default_size_limit_applies_to_neither_side(serve, shape):
    assert serve(m=tiny_models.echo(rank=4)).client.run("m", {"x": np.ones(shape, "float32")})["y"].shape == shape


def test_error_names_configured_size_limit(tmp_path):
    with gated_server(tiny_models.save(tiny_models.echo(), tmp_path / "m"), max_message_bytes=1_000_000) as server:
        with pytest.raises(ResourceExhaustedError, match=r"1000000.*max_message_bytes"):
            server.client.run("m", {"x": np.ones((1000, 300), "float32")})
        with (
            Client(server.grpc_address, max_message_bytes=5000) as client,
            pytest.raises(ResourceExhaustedError, match="5000"),
        ):
            client.run("m", {"x": np.ones((100, 30), "float32")})
        assert server.client.run("m", {"x": np.ones((1, 1), "float32")})["y"] == 1
