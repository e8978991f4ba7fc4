"""The scheduler's decisions, from plain values. Unless a test says otherwise, a run takes 0.1 seconds on one slot."""

import math

import pytest

from oarlock.serving.request_context import RequestContext
from oarlock.serving.scheduler import policy
from oarlock.serving.scheduler.job import Job
from oarlock.serving.scheduler.policy import OverloadFailure
from oarlock.serving.scheduler.state import (
    ConnectionQueue,
    DeviceState,
    EventRateDetector,
    ModelQueue,
    PendingRequest,
    QueueSize,
    RunTimes,
)

NOW = 1000.0


def make_job(timeout_seconds=math.inf, **attributes):
    job = Job()
    vars(job).update(attributes, context=RequestContext("test", lambda: NOW, timeout_seconds))
    return job


def make_queue(waiting_count=0, running_count=1, run_seconds=0.1):
    device, times = DeviceState("cpu", 1, 1000, running_count), RunTimes(run_seconds, run_seconds, last_started_at=NOW)
    return ModelQueue(device, times, waiting_jobs=[make_job()] * waiting_count, running_count=running_count)


def make_connection(waiting_count, read_seconds=0.005):
    model_queue = make_queue()
    connection = ConnectionQueue(
        model_queue.device, model_queue.times, read_seconds=read_seconds, newest_admitted_at=NOW
    )
    connection.jobs = {PendingRequest(connection, math.inf): (make_job(), model_queue) for _ in range(waiting_count)}
    return connection


def defer_requests(queue, *timeouts):
    requests = [PendingRequest(queue, NOW + timeout_seconds) for timeout_seconds in timeouts]
    queue.deferred_requests = dict.fromkeys(requests)
    return requests


def test_request_is_read_only_if_it_can_meet_its_deadline():
    queue = make_queue(waiting_count=5)
    decisions = [policy.should_read_on_arrival(queue, NOW + seconds, NOW) for seconds in (0.5, 2, math.inf)]
    assert decisions == [False, True, True]


def test_idle_model_reads_request_with_any_deadline():
    queue = make_queue(running_count=0)
    queue.overload.active_until = queue.abandonment.active_until = NOW + 1
    assert policy.should_read_on_arrival(queue, NOW + 0.001, NOW)


@pytest.mark.parametrize(("timeouts", "expected_index"), [((0.2, 0.3, 0.1), 1), ((5, 9, 7), 0)])
def test_deferred_requests_are_read_in_order_only_if_there_is_time_for_all(timeouts, expected_index):
    queue = make_queue()
    requests = defer_requests(queue, *timeouts)
    assert policy.choose_request_to_read(queue, NOW) is requests[expected_index]


def test_job_that_cannot_finish_in_time_yields_to_one_that_can():
    queue = make_queue(run_seconds=1000)
    queue.waiting_jobs = [make_job(timeout_seconds) for timeout_seconds in (500, 900, 5000, 9000)]
    order = []
    while queue.waiting_jobs:
        queue.waiting_jobs.remove(job := policy.choose_next_job(queue, NOW))
        order.append(job.context.deadline - NOW)
    assert order == [5000, 9000, 900, 500]


@pytest.mark.parametrize(
    ("run_seconds", "attributes", "expected_size"),
    [
        (0.001, {}, 8),
        (0.006, {}, 3),
        (0.001, {"row_count": 3}, 2),
        (0.001, {"input_bytes": 1 << 18}, 4),
        (0.001, {"run_bytes": 200}, 5),
    ],
)
def test_batch_is_limited_by_rows_time_input_bytes_and_run_bytes(run_seconds, attributes, expected_size):
    first, *candidates = (make_job(max_batch_row_count=8, **attributes) for _ in range(20))
    batch = policy.select_batch(make_queue(run_seconds=run_seconds), first, candidates)
    assert batch == [first, *candidates][:expected_size]


@pytest.mark.parametrize(
    ("size", "total", "expected"),
    [
        ((4, 0), (4, 0), None),
        ((5, 0), (5, 0), "max_queued_requests is 4"),
        ((2, 0), (6, 0), None),
        ((3, 0), (7, 0), "max_queued_requests is 4"),
        ((1, 101), (1, 101), "max_queued_bytes is 100"),
    ],
)
def test_queue_limit_shrinks_as_other_queues_grow(size, total, expected):
    assert policy.find_exceeded_limit(QueueSize(4, 100), QueueSize(*size), QueueSize(*total)) == expected


@pytest.mark.parametrize(("slot_count", "min_other_run_count"), [(1, 1), (2, 1), (3, 1), (4, 2), (16, 8)])
def test_single_threaded_threshold_is_half_the_cpu_slots(slot_count, min_other_run_count):
    assert policy.should_run_single_threaded(DeviceState("cpu", slot_count, 0, min_other_run_count))
    assert not policy.should_run_single_threaded(DeviceState("cpu", slot_count, 0, min_other_run_count - 1))


@pytest.mark.parametrize(
    ("configured_bytes", "device_total_bytes", "expected"), [(None, 80, 40), (None, None, 7), (5, 80, 5), (5, None, 5)]
)
def test_run_bytes_limit_of_device(configured_bytes, device_total_bytes, expected):
    assert policy.choose_run_bytes_limit(configured_bytes, device_total_bytes, host_limit=7) == expected


@pytest.mark.parametrize(
    ("code", "deadline", "has_deadline_from_body", "expected"),
    [
        ("INVALID_ARGUMENT", math.inf, False, None),
        ("RESOURCE_EXHAUSTED", math.inf, False, OverloadFailure.PREDICTABLE),
        ("DEADLINE_EXCEEDED", 1, False, OverloadFailure.PREDICTABLE),
        ("DEADLINE_EXCEEDED", 1, True, OverloadFailure.ABANDONED),
        ("CANCELLED", 1.5, False, OverloadFailure.PREDICTABLE),
        ("CANCELLED", math.inf, False, OverloadFailure.ABANDONED),
    ],
)
def test_failure_is_abandonment_if_no_known_deadline_predicted_it(code, deadline, has_deadline_from_body, expected):
    assert policy.classify_failure(code, 0, deadline, has_deadline_from_body, now=1) is expected


@pytest.mark.parametrize(
    ("event_times", "active_until"),
    [((1, 1, 1), 0), ((1, 1.5, 2, 2.5), 0), ((1, 1, 1, 1.5), 2.5), ((1, 1, 1, 1, 1.9), 2.9)],
)
def test_detector_needs_four_events_in_one_window(event_times, active_until):
    detector = EventRateDetector()
    for now in event_times:
        detector.record_event(now, window_seconds=1)
    assert detector.active_until == active_until


def test_connection_request_is_deferred_only_for_its_own_backlog():
    decisions = [policy.should_read_on_arrival(make_connection(count), NOW + 0.5, NOW) for count in (0, 1, 5)]
    assert decisions == [True, True, False]


@pytest.mark.parametrize(("read_seconds", "interval_seconds"), [(0, 0.01), (0.005, 0.1), (1, 0.25)])
def test_newest_request_of_backlogged_connection_is_read_periodically(read_seconds, interval_seconds):
    connection = make_connection(5, read_seconds)
    *_, newest = defer_requests(connection, 0.5, 0.6, 0.4)
    assert policy.choose_request_to_read(connection, NOW + 0.99 * interval_seconds) is None
    assert policy.choose_request_to_read(connection, NOW + 1.01 * interval_seconds) is newest


def test_concurrent_reads_of_connection_are_bounded_even_if_its_last_model_was_fast():
    connection, decisions = make_connection(0), []
    connection.times = RunTimes()
    for _ in range(8):
        decisions.append(policy.should_read_on_arrival(connection, math.inf, NOW))
        connection.reading_requests[PendingRequest(connection, math.inf)] = NOW
    assert decisions == [True] * 7 + [False]


def test_full_connection_rejects_deferred_request_with_least_time_left():
    connection = make_connection(5)
    requests = defer_requests(connection, 60, 0.1, 0.2)
    assert policy.choose_request_to_reject(connection, PendingRequest(connection, NOW + 0.05), NOW) is requests[1]
