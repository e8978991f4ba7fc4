"""Decides when each request is read and when it runs. A request runs on the thread that read it."""

import threading
import time
from collections.abc import Hashable, Iterable, Sequence
from concurrent.futures import Future
from typing import Any, TypeAlias

from oarlock.program import HOST
from oarlock.serving.request_context import Clock, RequestContext, make_deadline_error
from oarlock.serving.scheduler import policy
from oarlock.serving.scheduler.batching import run_jobs
from oarlock.serving.scheduler.job import Job
from oarlock.serving.scheduler.state import (
    AdmissionFuture,
    ConnectionQueue,
    DeviceState,
    ModelQueue,
    PendingRequest,
    QueueSize,
    RequestQueue,
)
from oarlock_client.errors import OarlockError, ResourceExhaustedError, TooLargeError

_DISCONNECT_POLL_SECONDS = 0.25
_AVERAGE_WEIGHT = 0.2  # of the latest run
_MIN_RUN_GROWTH = 1.05  # for each run, so that the minimum follows a model that becomes slower

_Admissions: TypeAlias = list[AdmissionFuture]


class Scheduler:
    """One lock guards every queue. Admission futures are completed outside it, since their callbacks start threads."""

    def __init__(
        self, cpu_slot_count: int, cpu_run_bytes: int, queue_limit: QueueSize, clock: Clock = time.monotonic
    ) -> None:
        self._queue_limit, self._clock = queue_limit, clock
        self._lock = threading.Lock()
        self._cpu = DeviceState(str(HOST), cpu_slot_count, cpu_run_bytes)
        self._devices = {self._cpu.name: self._cpu}
        self._connections: dict[Hashable, ConnectionQueue] = {}  # only those whose requests recently failed
        self._pending_requests: dict[RequestContext, PendingRequest] = {}
        self._deferring_queues: set[RequestQueue] = set()
        self._waiting_count = self._waiting_bytes = self._deferred_count = 0  # in all model queues
        self._overloaded_until = 0.0
        self.overload_failure_count = 0
        self.run_size_change_count = 0  # runs whose `run_bytes` differed from their model's previous run

    def create_queue(self, device_name: str, slot_count: int, max_run_bytes: int) -> ModelQueue:
        """The limits apply only if `device_name` is new. Models on one device share its slots and memory."""
        with self._lock:
            if device_name not in self._devices:
                self._devices = self._devices | {device_name: DeviceState(device_name, slot_count, max_run_bytes)}
            return ModelQueue(self._devices[device_name])

    def count_queued_requests(self, queue: ModelQueue) -> int:
        with self._lock:
            return len(queue.waiting_jobs) + len(queue.deferred_requests)

    # These three only select fast paths, so they do without the lock: a stale value costs time, never correctness.

    def is_overloaded(self) -> bool:
        return self._clock() < self._overloaded_until

    def is_admission_control_active(self) -> bool:
        return any(map(policy.is_saturated, self._devices.values())) or self.is_overloaded()

    def has_running_jobs(self, queue: ModelQueue) -> bool:
        """On the device of `queue`."""
        return queue.device.running_count > 0

    def admit_request(self, context: RequestContext, model_queue: ModelQueue | None) -> AdmissionFuture | None:
        """Returns None if the request may be read now, or a future if it is deferred. Raises ResourceExhaustedError.

        `model_queue` is None if the model is unknown. Whatever the outcome, call `finish_request` afterwards.
        """
        queue = model_queue or self._find_connection(context)
        if queue is None:
            return None
        request = PendingRequest(queue, context.deadline)
        evicted_future = None
        with self._lock:
            now = self._clock()
            if limit := self._predict_exceeded_limit(queue, now):
                raise _make_rejection(queue, limit)
            self._expire_stalled_reads(queue, now)
            if policy.should_read_on_arrival(queue, request.deadline, now):
                self._start_reading(request, now, is_newest=True)
                self._pending_requests[context] = request
                return None
            if limit := self._find_deferral_limit(queue):
                rejected = policy.choose_request_to_reject(queue, request, now)
                if rejected is request:
                    raise _make_rejection(queue, limit)
                evicted_future = self._remove_deferred(rejected)
            future = self._add_deferred(request)
            self._pending_requests[context] = request
        if evicted_future and limit:
            evicted_future.set_result(_make_rejection(queue, limit))
        return future

    def withdraw_request(self, context: RequestContext) -> bool:
        """Returns whether the request was still deferred. If so, its future never completes."""
        with self._lock:
            request = self._pending_requests.get(context)
            if request is None or request not in request.queue.deferred_requests:
                return False
            self._remove_deferred(request)
            return True

    def admit_deferred_requests(self) -> None:
        """Call this periodically. It covers what no request triggers: stalled reads, probes and the end of overload."""
        with self._lock:
            now = self._clock()
            admissions = self._admit_deferred(list(self._deferring_queues), now)
            for connection_id, connection in list(self._connections.items()):
                if now >= connection.expires_at and not connection.deferred_requests:
                    del self._connections[connection_id]
        _complete_admissions(admissions)

    def run_job(self, queue: ModelQueue, job: Job) -> Any:
        """Block until `job` has run, on this thread or in a batch on another, and return its result."""
        device = queue.device
        if job.run_bytes > device.max_run_bytes:
            raise TooLargeError(
                f"inputs of these shapes need about {job.run_bytes >> 20} MiB to run on {device.name}, "
                f"but max_run_bytes is {device.max_run_bytes >> 20} MiB"
            )
        with self._lock:
            now = self._clock()
            if self._pending_requests and (request := self._pending_requests.get(job.context)):
                self._finish_reading(request, queue, job, now)
            if job.context.deadline <= now:
                raise make_deadline_error()
            if not device.backlog and policy.has_free_slot(queue) and policy.has_free_memory(device, job.run_bytes):
                self._start_batch(queue, [job], now)
        if not job.batch:
            self._wait_for_slot(queue, job)
        if job.batch:
            self._run_batch(queue, job.batch)
        try:
            if job.error:
                raise job.error
            return job.result
        finally:
            job.error = job.result = None  # a cycle through the traceback would keep the request's memory

    def finish_request(
        self, context: RequestContext, model_queue: ModelQueue | None, error: OarlockError | None, now: float
    ) -> None:
        """Record the outcome of a request, and admit the deferred requests that its end makes capacity for."""
        failure = None
        if not error and now - context.arrived_at - context.run_seconds > policy.RESPONSE_SECONDS:
            error = context.get_abort_error(now)  # a late response is an overload failure too
        if error and not isinstance(error, TooLargeError):
            failure = policy.classify_failure(
                error.code, context.arrived_at, context.deadline, context.has_deadline_from_body, now
            )
        if not (failure or self._pending_requests):
            return
        with self._lock:
            queues: list[RequestQueue] = [model_queue] if model_queue else []
            if request := self._pending_requests.pop(context, None):
                request.queue.reading_requests.pop(request, None)
                if isinstance(request.queue, ConnectionQueue):
                    request.queue.jobs.pop(request, None)
                    _update_backlog_estimate(request.queue)
                if request.queue is not model_queue:
                    queues.append(request.queue)
            elif failure and (connection := self._track_connection(context, model_queue, now)):
                queues.append(connection)
            if failure and queues:
                self._record_failure(queues, failure, now)
            was_read = context.served_version or (request and request.admitted_at is not None)
            admissions = self._admit_deferred(queues, now) if was_read else []
        _complete_admissions(admissions)

    # Admission control. The caller holds the lock, except for `_find_connection`.

    def _find_connection(self, context: RequestContext) -> ConnectionQueue | None:
        if self._connections and context.get_connection_id:
            return self._connections.get(context.get_connection_id())
        return None

    def _track_connection(
        self, context: RequestContext, model_queue: ModelQueue | None, now: float
    ) -> ConnectionQueue | None:
        """Start or extend admission control for the connection of a request that `model_queue` cannot serve in time."""
        connection = self._find_connection(context)
        if connection is None and model_queue and context.get_connection_id:
            connection = ConnectionQueue(model_queue.device, model_queue.times)
            self._connections[context.get_connection_id()] = connection
        if connection:
            connection.expires_at = now + policy.get_window_seconds(connection.times)
        return connection

    def _record_failure(self, queues: Iterable[RequestQueue], failure: policy.OverloadFailure, now: float) -> None:
        self.overload_failure_count += 1
        for queue in queues:
            window_seconds = policy.get_window_seconds(queue.times)
            queue.overload.record_event(now, window_seconds)
            self._overloaded_until = max(self._overloaded_until, queue.overload.active_until)
            if failure is policy.OverloadFailure.ABANDONED:
                queue.abandonment.record_event(now, window_seconds)
            if isinstance(queue, ConnectionQueue):
                queue.expires_at = now + window_seconds

    def _predict_exceeded_limit(self, queue: RequestQueue, now: float) -> str | None:
        if isinstance(queue, ConnectionQueue):
            return None
        waiting_total = QueueSize(self._waiting_count, self._waiting_bytes)
        return policy.predict_exceeded_limit(queue, self._queue_limit, waiting_total, now)

    def _find_deferral_limit(self, queue: RequestQueue) -> str | None:
        """The limit that one more deferred request would exceed. A connection's limit is its own."""
        count = len(queue.deferred_requests) + 1
        if isinstance(queue, ConnectionQueue):
            return policy.find_exceeded_connection_limit(self._queue_limit, count)
        size = QueueSize(count + len(queue.waiting_jobs), queue.waiting_bytes)
        total = QueueSize(self._deferred_count + 1 + self._waiting_count, self._waiting_bytes)
        return policy.find_exceeded_limit(self._queue_limit, size, total)

    def _add_deferred(self, request: PendingRequest) -> AdmissionFuture:
        queue = request.queue
        future = queue.deferred_requests[request] = Future()
        future.set_running_or_notify_cancel()  # so that it cannot be cancelled
        self._deferring_queues.add(queue)
        self._deferred_count += isinstance(queue, ModelQueue)
        return future

    def _remove_deferred(self, request: PendingRequest) -> AdmissionFuture:
        queue = request.queue
        future = queue.deferred_requests.pop(request)
        if not queue.deferred_requests:
            self._deferring_queues.discard(queue)
        self._deferred_count -= isinstance(queue, ModelQueue)
        return future

    def _admit_deferred(self, queues: Iterable[RequestQueue], now: float) -> _Admissions:
        admissions = []
        for queue in queues:
            deferred = queue.deferred_requests
            self._expire_stalled_reads(queue, now)
            while deferred and not self._predict_exceeded_limit(queue, now):
                if (request := policy.choose_request_to_read(queue, now)) is None:
                    break
                if request is next(iter(deferred)):
                    queue.oldest_due_at = now + policy.get_oldest_read_interval(queue.times)
                self._start_reading(request, now, is_newest=request is next(reversed(deferred)))
                admissions.append(self._remove_deferred(request))
        return admissions

    def _expire_stalled_reads(self, queue: RequestQueue, now: float) -> None:
        reading, cutoff = queue.reading_requests, now - policy.get_read_stall_seconds(queue)
        while reading and reading[oldest := next(iter(reading))] < cutoff:
            del reading[oldest]

    def _start_reading(self, request: PendingRequest, now: float, *, is_newest: bool) -> None:
        queue = request.queue
        queue.reading_requests[request] = request.admitted_at = now
        if is_newest and isinstance(queue, ConnectionQueue):
            queue.newest_admitted_at = now

    def _finish_reading(self, request: PendingRequest, model_queue: ModelQueue, job: Job, now: float) -> None:
        assert request.admitted_at is not None
        queue = request.queue
        queue.reading_requests.pop(request, None)
        queue.read_samples.append(min(now - request.admitted_at, policy.MAX_READ_SAMPLE_SECONDS))
        queue.read_seconds = sorted(queue.read_samples)[len(queue.read_samples) // 2]
        if isinstance(queue, ConnectionQueue):
            queue.jobs[request] = job, model_queue
            _update_backlog_estimate(queue)

    # Slots. `_wait_for_slot`, `_drop_if_aborted` and `_run_batch` take the lock, and the others need it held.

    def _wait_for_slot(self, queue: ModelQueue, job: Job) -> None:
        context = job.context
        job.prepare_to_wait()
        job.wakeup = wakeup = threading.Lock()
        wakeup.acquire()
        with self._lock:
            now = self._clock()
            self._enqueue_job(queue, job)
            self._dispatch_jobs(queue.device, now)
            if job.started_at is None and not job.error:
                size = QueueSize(len(queue.waiting_jobs), queue.waiting_bytes)
                total = QueueSize(self._waiting_count, self._waiting_bytes)
                if limit := policy.find_exceeded_limit(self._queue_limit, size, total):
                    self._dequeue_job(queue, job)
                    raise _make_rejection(queue, limit)
                if policy.is_deadline_at_risk(queue, context.deadline, now):
                    self._track_connection(context, queue, now)
        while not wakeup.acquire(timeout=max(0.0, min(context.deadline - self._clock(), _DISCONNECT_POLL_SECONDS))):
            if self._drop_if_aborted(queue, job):
                return

    def _drop_if_aborted(self, queue: ModelQueue, job: Job) -> bool:
        """Returns whether the wait is over."""
        with self._lock:
            if job in queue.waiting_jobs:
                job.error = job.context.get_abort_error(now := self._clock())
                if job.error:
                    self._dequeue_job(queue, job)
                    self._dispatch_jobs(queue.device, now)
                return job.error is not None
        assert job.wakeup
        return job.wakeup.acquire()  # it has been dequeued, so its slot or its result will follow

    def _enqueue_job(self, queue: ModelQueue, job: Job) -> None:
        queue.device.backlog.add(queue)
        queue.waiting_jobs.append(job)
        queue.waiting_bytes += job.input_bytes
        self._waiting_count += 1
        self._waiting_bytes += job.input_bytes

    def _dequeue_job(self, queue: ModelQueue, job: Job) -> None:
        queue.waiting_jobs.remove(job)
        queue.waiting_bytes -= job.input_bytes
        self._waiting_count -= 1
        self._waiting_bytes -= job.input_bytes
        if not queue.waiting_jobs:
            queue.device.backlog.discard(queue)

    def _dispatch_jobs(self, device: DeviceState, now: float) -> None:
        while queue := policy.choose_next_queue(device):
            job = policy.choose_next_job(queue, now)
            job.error = job.context.get_abort_error(now)
            if not job.error and not policy.has_free_memory(device, job.run_bytes):
                return  # no other job may overtake it, or a large job could starve
            self._dequeue_job(queue, job)
            if not job.error:
                self._start_batch(queue, self._dequeue_batch(queue, job, now), now)
            assert job.wakeup
            job.wakeup.release()

    def _dequeue_batch(self, queue: ModelQueue, first: Job, now: float) -> list[Job]:
        if (key := first.batch_key) is None:
            return [first]
        candidates = (
            job for job in queue.waiting_jobs if job.batch_key == key and not job.context.get_abort_error(now)
        )
        batch = policy.select_batch(queue, first, candidates)
        for job in batch[1:]:
            self._dequeue_job(queue, job)
        return batch

    def _start_batch(self, queue: ModelQueue, batch: list[Job], now: float) -> None:
        device, first, run_bytes = queue.device, batch[0], 0
        for job in batch:
            job.started_at = now
            run_bytes += job.run_bytes
        first.batch, first.single_threaded = batch, policy.should_run_single_threaded(self._cpu)
        queue.running_count += 1
        queue.times.last_started_at = now
        # An idle queue accumulates no credit.
        queue.virtual_time = device.virtual_time = max(queue.virtual_time, device.virtual_time)
        device.running_count += 1
        device.running_bytes += run_bytes
        self.run_size_change_count += run_bytes != queue.last_run_bytes
        queue.last_run_bytes = run_bytes

    def _run_batch(self, queue: ModelQueue, batch: Sequence[Job]) -> None:
        device, times, started_at = queue.device, queue.times, self._clock()
        try:
            run_jobs(batch, self._clock)
        finally:
            batch[0].batch = ()
            with self._lock:
                now = self._clock()
                seconds = now - started_at
                weight = _AVERAGE_WEIGHT if times.run_seconds else 1.0
                times.run_seconds += weight * (seconds - times.run_seconds)
                times.request_seconds += weight * (seconds / len(batch) - times.request_seconds)
                times.min_run_seconds = min(seconds, _MIN_RUN_GROWTH * times.min_run_seconds)
                queue.virtual_time += seconds
                queue.running_count -= 1
                device.running_count -= 1
                for job in batch:
                    device.running_bytes -= job.run_bytes
                if device.backlog:
                    self._dispatch_jobs(device, now)
            for job in batch[1:]:
                assert job.wakeup
                job.wakeup.release()


def _update_backlog_estimate(connection: ConnectionQueue) -> None:
    if slowest := policy.find_slowest_queue(queue for _, queue in connection.jobs.values()):
        connection.device, connection.times = slowest.device, slowest.times


def _complete_admissions(admissions: _Admissions) -> None:
    for future in admissions:
        future.set_result(None)


def _make_rejection(queue: RequestQueue, limit: str) -> ResourceExhaustedError:
    if isinstance(queue, ConnectionQueue):
        return ResourceExhaustedError(f"the connection has too many unread requests ({limit}); retry later")
    return ResourceExhaustedError(f"the model's queue is full ({limit}); retry later")
