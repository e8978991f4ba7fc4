"""The scheduler's decisions, as pure functions of its state and the time.

Admission: reading every request of an overload would leave no CPU time to run any. So a request is read once it could
be served by its deadline, which without overload is at once. Until then it is deferred, in case the queue drains.
Deferring also slows a client that would retry a rejection immediately.

Load shedding: when some requests must miss their deadlines in any order, the queue is kept short, and the deferred
request with the most time left is read next. The same applies while clients that stated no deadline keep
disconnecting, because in arrival order each request would be reached just as its client gave up.
"""

from collections.abc import Iterable
from enum import Enum
from operator import attrgetter

from oarlock.serving.scheduler.job import Job
from oarlock.serving.scheduler.state import (
    ConnectionQueue,
    DeviceState,
    ModelQueue,
    PendingRequest,
    QueueSize,
    RequestQueue,
    RunTimes,
)

RESPONSE_SECONDS = 0.01  # allowed for a response to reach its client
MAX_READ_SAMPLE_SECONDS = 1.0  # without a cap, a few slow uploads would raise the stall timeout to minutes
OVERLOAD_CODES = ("RESOURCE_EXHAUSTED", "DEADLINE_EXCEEDED", "CANCELLED")

# Batching saves the overhead of a call. Past these sizes that is negligible, and every member waits for the whole run.
_MAX_BATCH_SECONDS = 0.02
_MAX_BATCH_BYTES = 1 << 20

_READ_STALL_SECONDS = 0.1  # a read that exceeds twice the median by this much no longer counts as ahead of others
_MAX_READING_WORK_SECONDS = 0.25  # reading more work than this concurrently only delays every read
_SHEDDING_QUEUE_SECONDS = 0.02
_MAX_READ_AHEAD_COUNT = 6  # slow reads must start early, but concurrent reads may be what makes them slow
_SLOW_RUN_FACTOR = 1.5  # of the mean
# During load shedding everything is slower, and another request is always available, so the margins are wider.
_SHEDDING_WAIT_FACTOR, _SHEDDING_RESPONSE_SECONDS = 1.75, 0.025
_OLDEST_READS_PER_WINDOW = 3
# The interval is a multiple of the time of one read, so that probing a connection takes at most 5% of a core.
_PROBE_INTERVAL_FACTOR, _MIN_PROBE_SECONDS, _MAX_PROBE_SECONDS = 20, 0.01, 0.25
# Rejecting a deferred request costs about twice as much as its expiry, so a connection's limit leaves time to expire.
_CONNECTION_LIMIT_FACTOR = 4


class OverloadFailure(Enum):
    PREDICTABLE = "predictable"  # the request was rejected, or missed a deadline that was known before it was read
    ABANDONED = "abandoned"  # its client disconnected early, or its deadline was in its body


# Slots and memory


def has_free_slot(queue: ModelQueue) -> bool:
    """A model with nothing running may exceed `slot_count`, up to twice, so it never waits for another's long runs."""
    device = queue.device
    return device.running_count < (device.slot_count if queue.running_count else 2 * device.slot_count)


def has_free_memory(device: DeviceState, run_bytes: int) -> bool:
    return device.running_bytes + run_bytes <= device.max_run_bytes


def is_saturated(device: DeviceState) -> bool:
    return device.running_count >= device.slot_count or bool(device.backlog)


def should_run_single_threaded(cpu: DeviceState) -> bool:
    """For a run that `cpu` does not count yet. A run on all cores is about half as efficient as a run on one."""
    return cpu.running_count >= (cpu.slot_count // 2 or 1)


def choose_run_bytes_limit(configured_bytes: int | None, device_total_bytes: int | None, host_limit: int) -> int:
    """`device_total_bytes` is None for a device that uses host memory."""
    return configured_bytes or (host_limit if device_total_bytes is None else device_total_bytes // 2)


# Queue limits


def find_exceeded_limit(limit: QueueSize, size: QueueSize, total: QueueSize) -> str | None:
    """`size` is one queue's, and `total` that of all queues, including that one.

    One queue may reach `limit`, and all together twice `limit`. A queue may grow only while it is smaller than the
    remaining capacity, so some capacity always remains for another model.
    """
    if size.request_count + total.request_count > 2 * limit.request_count:
        return f"max_queued_requests is {limit.request_count}"
    if size.byte_count + total.byte_count > 2 * limit.byte_count:
        return f"max_queued_bytes is {limit.byte_count}"
    return None


def predict_exceeded_limit(queue: ModelQueue, limit: QueueSize, waiting_total: QueueSize, now: float) -> str | None:
    """The limit that one more request would exceed once it had been read.

    Its size is estimated as that of the last waiting request, so requests being read count only during overload.
    """
    if not queue.waiting_jobs:
        return None
    added_count = 1 + (len(queue.reading_requests) if now < queue.overload.active_until else 0)
    added_bytes = added_count * queue.waiting_jobs[-1].input_bytes
    return find_exceeded_limit(
        limit,
        QueueSize(len(queue.waiting_jobs) + added_count, queue.waiting_bytes + added_bytes),
        QueueSize(waiting_total.request_count + added_count, waiting_total.byte_count + added_bytes),
    )


def find_exceeded_connection_limit(limit: QueueSize, deferred_count: int) -> str | None:
    max_count = _CONNECTION_LIMIT_FACTOR * limit.request_count
    return f"{_CONNECTION_LIMIT_FACTOR} * max_queued_requests is {max_count}" if deferred_count > max_count else None


def choose_request_to_reject(queue: RequestQueue, arriving: PendingRequest, now: float) -> PendingRequest:
    """For a queue that cannot defer another request.

    A connection loses the deferred request with the least time left, because the arriving one may be for an idle model.
    """
    if isinstance(queue, ConnectionQueue):
        return min(queue.deferred_requests, key=attrgetter("deadline"), default=arriving)
    return next(iter(queue.deferred_requests), arriving) if now < queue.abandonment.active_until else arriving


# Order of runs


def choose_next_queue(device: DeviceState) -> ModelQueue | None:
    """Models share a device by time. A run in progress is charged its expected duration."""
    return min(
        filter(has_free_slot, device.backlog),
        key=lambda queue: queue.virtual_time + queue.running_count * queue.times.run_seconds,
        default=None,
    )


def choose_next_job(queue: ModelQueue, now: float) -> Job:
    """The oldest job that can still finish in time, or else the one with the most time left.

    In strict order, an overloaded server would start each job just before its deadline, and all would be late.
    """
    min_deadline = now + _get_safe_run_seconds(queue.times)
    for job in queue.waiting_jobs:
        if job.context.deadline > min_deadline:
            return job
    return max(queue.waiting_jobs, key=attrgetter("context.deadline"))


def select_batch(queue: ModelQueue, first: Job, candidates: Iterable[Job]) -> list[Job]:
    """`first`, and as many of `candidates`, in order, as fit in one run with it."""
    batch, row_count, input_bytes, run_bytes = [first], first.row_count, first.input_bytes, first.run_bytes
    for job in candidates:
        row_count += job.row_count
        input_bytes += job.input_bytes
        run_bytes += job.run_bytes
        if (
            (len(batch) + 1) * queue.times.request_seconds > _MAX_BATCH_SECONDS
            or row_count > first.max_batch_row_count
            or input_bytes > _MAX_BATCH_BYTES
            or not has_free_memory(queue.device, run_bytes)
        ):
            break
        batch.append(job)
    return batch


def is_deadline_at_risk(queue: ModelQueue, deadline: float, now: float) -> bool:
    """For the request at the end of `queue.waiting_jobs`."""
    wait_seconds = len(queue.waiting_jobs) * queue.times.request_seconds / queue.device.slot_count
    return now + wait_seconds + _get_safe_run_seconds(queue.times) > deadline


# Order of reads


def should_read_on_arrival(queue: RequestQueue, deadline: float, now: float) -> bool:
    return _is_probe_due(queue, now) or (not _can_serve_in_order(queue, now) and _should_read(queue, deadline, now))


def choose_request_to_read(queue: RequestQueue, now: float) -> PendingRequest | None:
    """The deferred request to read now, if any."""
    deferred = queue.deferred_requests
    if _is_probe_due(queue, now):
        return next(reversed(deferred))
    # Only the oldest request shows whether clients still disconnect, because that is invisible while HTTP is unread.
    if queue.oldest_due_at <= now < queue.abandonment.active_until or _can_serve_in_order(queue, now):
        request = next(iter(deferred))
    else:
        request = max(reversed(deferred), key=attrgetter("deadline"))
    return request if _should_read(queue, request.deadline, now) else None


def find_slowest_queue(queues: Iterable[ModelQueue]) -> ModelQueue | None:
    return max(queues, key=attrgetter("times.request_seconds"), default=None)


def get_oldest_read_interval(times: RunTimes) -> float:
    return get_window_seconds(times) / _OLDEST_READS_PER_WINDOW


def get_read_stall_seconds(queue: RequestQueue) -> float:
    return 2 * queue.read_seconds + _READ_STALL_SECONDS


# Overload detection


def get_window_seconds(times: RunTimes) -> float:
    """The window of a queue's event rate detectors."""
    return max(1.0, 8 * times.run_seconds)


def classify_failure(
    code: str, arrived_at: float, deadline: float, has_deadline_from_body: bool, now: float
) -> OverloadFailure | None:
    """None if a request that ended with the gRPC status `code` is no evidence of overload."""
    if code not in OVERLOAD_CODES:
        return None
    is_early_disconnect = code == "CANCELLED" and deadline - now > now - arrived_at
    if is_early_disconnect or (code == "DEADLINE_EXCEEDED" and has_deadline_from_body):
        return OverloadFailure.ABANDONED
    return OverloadFailure.PREDICTABLE


def _get_safe_run_seconds(times: RunTimes) -> float:
    """The time that a job must have left when it starts, to finish with a margin."""
    return 2 * times.run_seconds + RESPONSE_SECONDS


def _is_probe_due(queue: RequestQueue, now: float) -> bool:
    """A connection's newest request is read periodically whatever its backlog, since it may be for an idle model."""
    if not isinstance(queue, ConnectionQueue):
        return False
    interval = min(max(_PROBE_INTERVAL_FACTOR * queue.read_seconds, _MIN_PROBE_SECONDS), _MAX_PROBE_SECONDS)
    return now >= queue.newest_admitted_at + interval


def _can_serve_in_order(queue: RequestQueue, now: float) -> bool:
    """Whether requests are deferred, and there is time to serve all of them in arrival order."""
    if not queue.deferred_requests or now < queue.abandonment.active_until:
        return False
    request_count = queue.waiting_count + len(queue.reading_requests) + len(queue.deferred_requests)
    work_seconds = request_count * queue.times.request_seconds / queue.device.slot_count
    return now + work_seconds + _get_safe_run_seconds(queue.times) < next(iter(queue.deferred_requests)).deadline


def _should_read(queue: RequestQueue, deadline: float, now: float) -> bool:
    times, slot_count, running_count = queue.times, queue.device.slot_count, queue.running_count
    reading_count = len(queue.reading_requests)
    ahead_count = queue.waiting_count + reading_count
    if ahead_count < slot_count and (ahead_count + running_count < slot_count or now >= queue.overload.active_until):
        return True
    if isinstance(queue, ConnectionQueue) and reading_count >= slot_count + _MAX_READ_AHEAD_COUNT:
        return False  # until they have been read, nothing says how much work they are

    interval = times.request_seconds / slot_count  # between completions
    remaining_seconds = max(0.0, times.last_started_at + times.run_seconds - now) / slot_count if running_count else 0.0
    wait_seconds = remaining_seconds + ahead_count * interval
    is_shedding = (
        now < queue.abandonment.active_until or now + wait_seconds + len(queue.deferred_requests) * interval > deadline
    )
    read_ahead_seconds = min(queue.read_seconds, _MAX_READ_AHEAD_COUNT * times.request_seconds)
    if is_shedding and ahead_count >= slot_count and wait_seconds > read_ahead_seconds + _SHEDDING_QUEUE_SECONDS:
        return False
    if (reading_count - slot_count) * interval > queue.read_seconds + _MAX_READING_WORK_SECONDS:
        return False
    wait_factor, response_seconds = (
        (_SHEDDING_WAIT_FACTOR, _SHEDDING_RESPONSE_SECONDS) if is_shedding else (1.0, RESPONSE_SECONDS)
    )
    starts_at = now + max(wait_factor * wait_seconds, queue.read_seconds)
    return starts_at + _SLOW_RUN_FACTOR * times.run_seconds + response_seconds < deadline
