"""Deferred requests, as real clients see them. The server has one slot, a gate before each run, and a manual clock."""

import gc
import threading

import grpc
import pytest
from tritonclient.grpc import InferenceServerClient, InferInput

from oarlock.serving.request_context import RequestContext
from oarlock_client import CancelledError, DeadlineExceededError, calls
from tests.support import tiny_models
from tests.support.gated import JSON_ROW, ROW, gated_server
from tests.support.server import TIMEOUT_SECONDS, wait_until

RUN_SECONDS = 1000  # longer than any call's timeout


@pytest.fixture
def server(tmp_path, executor):
    for name in ("m", "other"):
        tiny_models.save(tiny_models.affine(), tmp_path / name)
    with gated_server(tmp_path, max_queued_requests=8) as server:
        server.gated_models = {"m"}
        yield server


@pytest.fixture
def channel(server):
    with grpc.insecure_channel(server.grpc_address, [("grpc.use_local_subchannel_pool", 1)]) as channel:
        yield channel


def force_overload(server, executor, error_type=DeadlineExceededError):
    """`m` has one request running and one waiting, its runs take RUN_SECONDS, and four of its requests just failed."""
    server.occupy_slot(executor, "m", ROW)
    server.enqueue_request(executor, "m", ROW)
    queue = server.get_queue("m")
    queue.times.run_seconds = queue.times.request_seconds = RUN_SECONDS
    for _ in range(4):
        server.service.scheduler.finish_request(
            RequestContext("test", server.clock), queue, error_type(), server.clock()
        )


def start_calls(channel, call_count, *, has_header=True):
    run, request = channel.unary_unary(f"/{calls.SERVICE}/Run"), calls.run_request("m", ROW, None, "", False, {})
    metadata = [(calls.MODEL_HEADER, b"m")] * has_header
    return [run.future(request, timeout=TIMEOUT_SECONDS, metadata=metadata) for _ in range(call_count)]


def flood_without_header(server, channel):
    """The first call shows that the connection's requests cannot be served in time, and the second is its backlog."""
    started_calls = []
    for waiting_count in (2, 3):
        started_calls += start_calls(channel, 1, has_header=False)
        wait_until(lambda expected=waiting_count: server.get_queue("m").waiting_count == expected)
    started_calls += start_calls(channel, 72, has_header=False)
    wait_until(lambda: sum(call.done() for call in started_calls) == 40)
    return started_calls


def test_flood_takes_no_threads_and_deferred_requests_are_served_when_it_drains(server, executor, channel, reads):
    force_overload(server, executor)
    thread_count, read_count = threading.active_count(), len(reads)
    flood = start_calls(channel, 50)
    wait_until(lambda: sum(call.done() for call in flood) == 43)
    assert threading.active_count() <= thread_count + 1  # the client's
    assert len(reads) == read_count
    for call in filter(lambda call: call.done(), flood):
        assert call.code() == grpc.StatusCode.RESOURCE_EXHAUSTED
        assert "max_queued_requests is 8" in call.details()
        assert dict(call.trailing_metadata())["x-request-id"]
    assert server.metric("oarlock_requests_queued", model="m") == 8
    assert server.client.run("other", ROW)["y"][0, 0] == 4
    server.gate.set()
    assert sum(call.code() == grpc.StatusCode.OK for call in flood) == 7
    assert server.metric("oarlock_requests_total", model="m", code="RESOURCE_EXHAUSTED") == 43


def test_deferred_requests_that_are_cancelled_or_expire_are_counted_once_and_freed(server, executor, channel):
    def count_contexts():
        return sum(type(value) is RequestContext for value in gc.get_objects())

    def cancel_calls(cancelled_calls, expected_total):
        for call in cancelled_calls:
            call.cancel()
        wait_until(lambda: server.metric("oarlock_requests_total", model="m") == expected_total)

    force_overload(server, executor)
    queue = server.get_queue("m")
    queue.waiting_jobs[0].context.deadline += 2 * TIMEOUT_SECONDS
    gc.collect()
    gc.disable()
    try:
        context_count = count_contexts()
        deferred_calls = start_calls(channel, 5)
        wait_until(lambda: len(queue.deferred_requests) == 5)
        cancel_calls(deferred_calls[:3], 3)
        server.clock.advance(TIMEOUT_SECONDS + 10)  # gRPC reports an expired call as it reports a cancelled one
        cancel_calls(deferred_calls[3:], 5)
        wait_until(lambda: count_contexts() <= context_count, 20)
    finally:
        gc.enable()
    assert server.metric("oarlock_requests_total", model="m", code="CANCELLED") == 3
    assert server.metric("oarlock_requests_total", model="m", code="DEADLINE_EXCEEDED") == 2
    assert not queue.deferred_requests


def test_flood_without_header_is_bounded_by_its_connection(server, executor, channel, reads):
    force_overload(server, executor)
    read_count = len(reads)
    flood = flood_without_header(server, channel)
    assert len(reads) == read_count + 2
    for call in filter(lambda call: call.done(), flood):
        assert call.code() == grpc.StatusCode.RESOURCE_EXHAUSTED
        assert "the connection has too many unread requests (4 * max_queued_requests is 32)" in call.details()
    assert server.metric("oarlock_requests_total", model="", code="RESOURCE_EXHAUSTED") == 40
    assert server.client.run("other", ROW)["y"][0, 0] == 4  # on another connection
    server.gate.set()
    assert sum(call.code() == grpc.StatusCode.OK for call in flood) == 2 + 32


@pytest.mark.parametrize("timeout_seconds", [TIMEOUT_SECONDS / 2, TIMEOUT_SECONDS, None])
def test_idle_model_is_served_on_connection_that_flooded_another(server, executor, channel, timeout_seconds):
    force_overload(server, executor)
    flood = flood_without_header(server, channel)
    run = channel.unary_unary(f"/{calls.SERVICE}/Run", response_deserializer=calls.decode_run_response)
    (connection,) = server.service.scheduler._connections.values()
    for _ in range(5):
        earlier_requests = set(connection.deferred_requests)
        call = run.future(calls.run_request("other", ROW, None, "", False, {}), timeout=timeout_seconds)
        if timeout_seconds:  # without a deadline, the call is read on arrival
            wait_until(lambda earlier=earlier_requests: set(connection.deferred_requests) - earlier)
            server.clock.advance(0.25)  # the longest interval between reads of a connection's newest request
        assert call.result()["y"][0, 0] == 4
    assert server.get_queue("m").waiting_count == 3  # none of the deferred flood was read
    assert not any(call.done() and call.code() == grpc.StatusCode.OK for call in flood)


def test_earlier_calls_to_overloaded_model_do_not_affect_calls_to_idle_model(server, executor):
    def run_inference(model):
        feed = InferInput("x", [1, 4], "FP32").set_data_from_numpy(ROW["x"])
        return client.infer(model, [feed], client_timeout=TIMEOUT_SECONDS).as_numpy("y")[0, 0]

    with InferenceServerClient(server.grpc_address) as client:
        assert run_inference("m") == 4
        force_overload(server, executor)
        assert run_inference("other") == 4


def test_http_request_whose_client_disconnected_while_deferred_does_not_run(server, executor):
    force_overload(server, executor, CancelledError)
    with server.send_and_disconnect("m"):
        wait_until(lambda: server.get_queue("m").deferred_requests)
    connected = executor.submit(server.http.post, "/v2/models/m/infer", json=JSON_ROW)
    wait_until(lambda: len(server.get_queue("m").deferred_requests) == 2)
    server.gate.set()
    assert connected.result().json()["outputs"][0]["data"][0] == 4
    wait_until(lambda: server.metric("oarlock_requests_total", model="m", code="CANCELLED"))
    assert len(server.runs) == 3


@pytest.mark.parametrize("deadline_source", ["header", "body"])
def test_only_deadlines_from_the_body_count_as_abandonment(server, executor, deadline_source):
    server.occupy_slot(executor, "m", ROW)
    queue = server.get_queue("m")
    queue.times.run_seconds = RUN_SECONDS
    for failure_count in range(1, 5):
        if deadline_source == "header":
            executor.submit(server.client.run, "m", ROW)
        else:
            document = JSON_ROW | {"parameters": {"timeout": TIMEOUT_SECONDS * 10**6}}
            executor.submit(server.http.post, "/v2/models/m/infer", json=document)
        wait_until(lambda: queue.waiting_jobs)
        server.clock.advance(TIMEOUT_SECONDS + 10)
        wait_until(lambda expected=failure_count: server.service.scheduler.overload_failure_count == expected)
    assert server.metric("oarlock_requests_total", model="m", code="DEADLINE_EXCEEDED") == 4
    wait_until(server.service.is_overloaded)
    assert bool(queue.abandonment.active_until) == (deadline_source == "body")


def test_stopping_server_serves_its_deferred_requests(server, executor, channel):
    force_overload(server, executor, CancelledError)
    grpc_calls = start_calls(channel, 2)
    http_call = executor.submit(server.http.post, "/v2/models/m/infer", json=JSON_ROW)
    wait_until(lambda: len(server.get_queue("m").deferred_requests) == 3)
    stopped = executor.submit(server.model_server.stop)
    wait_until(lambda: server.service.is_stopping)
    server.gate.set()
    assert [call.code() for call in grpc_calls] == [grpc.StatusCode.OK] * 2
    assert http_call.result().status_code == 200
    stopped.result()
