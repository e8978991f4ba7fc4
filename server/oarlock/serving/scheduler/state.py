"""The scheduler's state, as plain data. Only the scheduler changes it, and only while it holds its lock.

A request is first *deferred* (unread, with no thread), if it could not be served in time. It is then *reading*, then
*waiting* for a slot, then *running*.
"""

import math
from collections import deque
from concurrent.futures import Future
from dataclasses import dataclass, field
from typing import NamedTuple, TypeAlias

from oarlock.serving.scheduler.job import Job
from oarlock_client.errors import OarlockError

AdmissionFuture: TypeAlias = Future[OarlockError | None]  # the result is None if admitted, or else the rejection

_EVENT_COUNT_THRESHOLD = 4
_READ_SAMPLE_COUNT = 9


class QueueSize(NamedTuple):
    request_count: int
    byte_count: int = 0


class EventRateDetector:
    """Becomes active when four events fall within one window, and stays active until a window passes with none."""

    def __init__(self) -> None:
        self._event_times: deque[float] = deque(maxlen=_EVENT_COUNT_THRESHOLD)
        self.active_until = 0.0

    def record_event(self, now: float, window_seconds: float) -> None:
        times = self._event_times
        times.append(now)
        if now < self.active_until or (len(times) == _EVENT_COUNT_THRESHOLD and now - times[0] < window_seconds):
            self.active_until = now + window_seconds


@dataclass(eq=False)
class DeviceState:
    name: str
    slot_count: int
    max_run_bytes: int
    running_count: int = 0
    running_bytes: int = 0
    virtual_time: float = 0.0  # of the queue that started a run last
    backlog: set["ModelQueue"] = field(default_factory=set)  # the queues that have waiting jobs


@dataclass(eq=False, slots=True)
class RunTimes:
    """Of one model."""

    run_seconds: float = 0.0  # moving average
    request_seconds: float = 0.0  # the same, divided by the requests in each batch
    min_run_seconds: float = math.inf  # of recent runs, which is their cost without contention for the GIL
    last_started_at: float = 0.0


@dataclass(eq=False, slots=True)
class PendingRequest:
    """A request that arrived while admission control was active."""

    queue: "ModelQueue | ConnectionQueue"
    deadline: float
    admitted_at: float | None = None


@dataclass(eq=False)
class _ReadQueue:
    device: DeviceState
    times: RunTimes = field(default_factory=RunTimes)
    deferred_requests: dict[PendingRequest, AdmissionFuture] = field(default_factory=dict)  # oldest first
    reading_requests: dict[PendingRequest, float] = field(default_factory=dict)  # when each was admitted, oldest first
    read_samples: deque[float] = field(default_factory=lambda: deque([0.0], maxlen=_READ_SAMPLE_COUNT))
    read_seconds: float = 0.0  # the median of `read_samples`
    overload: EventRateDetector = field(default_factory=EventRateDetector)  # of requests rejected, late or cancelled
    abandonment: EventRateDetector = field(default_factory=EventRateDetector)  # of those that no deadline predicted
    oldest_due_at: float = 0.0  # during abandonment, when the oldest deferred request next goes first


@dataclass(eq=False)
class ModelQueue(_ReadQueue):
    """The requests for one version of a model, in every state."""

    waiting_jobs: list[Job] = field(default_factory=list)
    waiting_bytes: int = 0
    running_count: int = 0  # a batch counts once
    virtual_time: float = 0.0  # the seconds for which it has run; the queue with the least goes next
    last_run_bytes: int = 0

    @property
    def waiting_count(self) -> int:
        return len(self.waiting_jobs)


@dataclass(eq=False)
class ConnectionQueue(_ReadQueue):
    """One connection's requests whose model is unknown until they are read.

    `jobs` are those that have been read and have not finished. They also belong to their models' queues, and `device`
    and `times`, which estimate how long they will take, are those of the slowest of those models.
    """

    jobs: dict[PendingRequest, tuple[Job, ModelQueue]] = field(default_factory=dict)
    newest_admitted_at: float = 0.0  # when a request was last admitted with no newer one deferred
    expires_at: float = 0.0  # when admission control ends, unless another request fails first

    @property
    def waiting_count(self) -> int:
        return sum(job.started_at is None for job, _ in self.jobs.values())

    @property
    def running_count(self) -> int:
        return len(self.jobs) - self.waiting_count


RequestQueue: TypeAlias = ModelQueue | ConnectionQueue
