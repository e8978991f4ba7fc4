"""Queue limits and batching, as clients see them, with one slot, a gate before each run and a manual clock."""

import grpc
import numpy as np
import pytest
from grpc_health.v1 import health_pb2, health_pb2_grpc
from tritonclient.grpc import InferenceServerClient

from oarlock_client import Client, DeadlineExceededError, ResourceExhaustedError, calls
from tests.support import tiny_models
from tests.support.gated import JSON_ROW, ROW, gated_server
from tests.support.server import TIMEOUT_SECONDS, wait_until


@pytest.fixture
def repository(tmp_path):
    return tiny_models.save(tiny_models.affine(), tmp_path / "m").parent


def test_full_queue_rejects_while_health_and_other_models_respond(repository, executor):
    tiny_models.save(tiny_models.affine(), repository / "other")
    with gated_server(repository) as server:
        server.gated_models = {"m"}
        accepted = [
            server.occupy_slot(executor, "m", ROW),
            *(executor.submit(server.client.run, "m", ROW) for _ in range(128)),
        ]
        wait_until(lambda: len(server.get_queue("m").waiting_jobs) == 128)
        with pytest.raises(ResourceExhaustedError, match="max_queued_requests is 128"):
            server.client.run("m", ROW)
        assert server.http.post("/v2/models/m/infer", json=JSON_ROW).status_code == 429
        assert server.http.get("/v2/health/ready").json() == {"live": True, "ready": True}
        assert server.metric("oarlock_requests_queued") == 128
        assert InferenceServerClient(server.grpc_address).is_server_ready()
        assert server.client.run("other", ROW)["y"][0, 0] == 4
        server.gate.set()
        assert [future.result()["y"][0, 0] for future in accepted] == [4] * 129


def test_health_responds_when_every_inference_thread_is_blocked(repository):
    with gated_server(repository, max_queued_requests=0, max_streams=0) as server:
        server.gate.clear()
        with grpc.insecure_channel(server.grpc_address) as channel:
            stalled_calls = [
                channel.stream_unary("/oarlock.v1.Executor/Run").future(iter(server.gate.wait, True)) for _ in range(80)
            ]
            response = health_pb2_grpc.HealthStub(channel).Check(health_pb2.HealthCheckRequest(), timeout=60)
            assert response.status == response.SERVING
            assert not any(call.done() for call in stalled_calls)


def test_expired_and_disconnected_requests_never_run(repository, executor):
    with gated_server(repository) as server:
        running = server.occupy_slot(executor, "m", ROW)
        grpc_call = server.enqueue_request(executor, "m", ROW)
        document = JSON_ROW | {"parameters": {"timeout": 10**6}}
        http_call = executor.submit(server.http.post, "/v2/models/m/infer", json=document)
        wait_until(lambda: server.get_queue("m").waiting_count == 2)
        server.clock.advance(TIMEOUT_SECONDS + 10)
        with pytest.raises(DeadlineExceededError):
            grpc_call.result()
        assert http_call.result().status_code == 504
        wait_until(lambda: not server.get_queue("m").waiting_jobs)

        with grpc.insecure_channel(server.grpc_address) as channel:
            call = channel.unary_unary("/oarlock.v1.Executor/Run").future(
                calls.run_request("m", ROW, None, "", False, {})
            )
            with server.send_and_disconnect("m"):
                wait_until(lambda: len(server.get_queue("m").waiting_jobs) == 2)
                call.cancel()
        wait_until(lambda: not server.get_queue("m").waiting_jobs)
        server.gate.set()
        running.result()
        assert len(server.runs) == 1


@pytest.mark.parametrize("other_model_count", [0, 1])
def test_large_request_that_cannot_be_served_is_not_read(repository, executor, reads, other_model_count):
    large_feeds = {"x": np.ones((50_000, 4), "float32")}
    for index in range(other_model_count):
        tiny_models.save(tiny_models.affine(), repository / f"other{index}")
    with gated_server(repository, max_queued_requests=2) as server:
        accepted = [server.occupy_slot(executor, "m", ROW), server.enqueue_request(executor, "m", ROW)]
        server.get_queue("m").times.request_seconds = 1000
        reads.clear()
        with Client(server.grpc_address) as closing_client:
            executor.submit(closing_client.run, "m", large_feeds, timeout=500)
            wait_until(lambda: server.get_queue("m").deferred_requests)
        wait_until(lambda: server.metric("oarlock_requests_total", model="m", code="CANCELLED"))
        server.get_queue("m").times.request_seconds = 0
        accepted.append(server.enqueue_request(executor, "m", large_feeds))
        with pytest.raises(ResourceExhaustedError):
            server.client.run("m", large_feeds)
        assert len(reads) == 1
        assert server.metric("oarlock_requests_total", model="m", code="RESOURCE_EXHAUSTED") == 1
        server.gate.set()
        assert [future.result()["y"][0, 0] for future in accepted] == [4] * 3


def test_small_request_over_max_run_bytes_does_not_run(tmp_path):
    with gated_server(tiny_models.save(tiny_models.outer_product(), tmp_path / "m"), max_run_bytes="1GiB") as server:
        with pytest.raises(ResourceExhaustedError, match="max_run_bytes"):
            server.client.run("m", {"x": np.ones((30_000, 1), "float32")})
        assert not server.runs
        assert server.client.run("m", {"x": np.ones((300, 1), "float32")})["y"].shape == (300, 300)


def test_closed_stream_releases_max_streams_slot(repository):
    def is_rejected():
        try:
            return not list(server.client.run_stream("m", [ROW]))
        except ResourceExhaustedError:
            return True

    with gated_server(repository, max_streams=1) as server:
        endless_stream = server.client.run_stream("m", iter(lambda: ROW, None))
        next(endless_stream)
        assert is_rejected()
        endless_stream.close()
        wait_until(lambda: not is_rejected())


def test_waiting_requests_are_batched_up_to_max_batch_size(tmp_path):
    requests = [{"x": np.full((size, 4), index, "float32")} for index, size in enumerate([1, 3, 2, 2, 1, 9, 0])]
    with gated_server(tiny_models.save(tiny_models.affine(), tmp_path / "m", "max_batch_size: 8")) as server:
        row_counts, futures = server.run_together("m", requests)
    assert row_counts == [8, 1, 9, 0]
    for feeds, future in zip(requests, futures, strict=True):
        np.testing.assert_array_equal(future.result()["y"], 2 * feeds["x"] + 2)


@pytest.mark.parametrize(
    ("program", "settings", "feeds"),
    [
        (tiny_models.softmax_over_rows(), None, ROW),
        (tiny_models.outer_product(), None, {"x": np.ones((1, 1), "float32")}),
        (tiny_models.affine(), "max_batch_size: 1", ROW),
        (tiny_models.affine(), "autotune: false", ROW),
        (tiny_models.sum_and_difference(), None, {"a": ROW["x"], "b": np.ones((3, 4), "float32")}),
    ],
    ids=["cross-row dependency", "shape depends on batch", "disabled", "autotuning disabled", "broadcast feed"],
)
def test_requests_are_not_batched_if_that_could_change_outputs(tmp_path, program, settings, feeds):
    with gated_server(tiny_models.save(program, tmp_path / "m", settings)) as server:
        assert server.run_together("m", [feeds] * 3)[0] == [1, 1, 1]
