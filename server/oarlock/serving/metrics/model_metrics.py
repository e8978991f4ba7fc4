"""The counts that each request updates. They are plain numbers, and become Prometheus series only at a scrape."""

import threading
from bisect import bisect_left
from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence
from typing import NamedTuple

from oarlock.serving.metrics.runtime_stats import SeriesKey
from oarlock.serving.request_context import RequestContext

_SECONDS_BOUNDS = (0.0001, 0.00025, 0.0005, 0.001, 0.0025, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1, 2.5, 5, 10, 30)
_ROW_COUNT_BOUNDS = (1, 2, 4, 8, 16, 32, 64, 128)


class Histogram:
    __slots__ = ("bounds", "counts", "total")

    def __init__(self, bounds: Sequence[float] = _SECONDS_BOUNDS) -> None:
        self.bounds = bounds
        self.counts = [0] * (len(bounds) + 1)
        self.total = 0.0

    def observe(self, value: float) -> None:
        self.counts[bisect_left(self.bounds, value)] += 1
        self.total += value


class RequestTotals(NamedTuple):
    """What KServe's statistics are computed from."""

    success_count: int
    success_seconds: float
    failure_count: int
    failure_seconds: float
    queue_seconds: float
    run_seconds: float
    run_count: int
    row_count: float
    last_request_at: float  # by time.monotonic; 0 if there was none


class ModelMetrics:
    """Of one version of a model, across its reloads. Hold `lock` to read the attributes."""

    def __init__(self) -> None:
        self.lock = threading.Lock()
        self.request_counts: defaultdict[tuple[str, str], int] = defaultdict(int)  # by API and gRPC status
        self.request_durations, self.queue_durations = Histogram(), Histogram()
        self.batch_sizes = Histogram(_ROW_COUNT_BOUNDS)
        self.stage_durations: defaultdict[str, Histogram] = defaultdict(Histogram)
        self.failure_seconds = self.run_seconds = self.last_request_at = 0.0
        self.load_counts: Counter[str] = Counter(success=0, failure=0)
        self.load_seconds = 0.0
        self.closed_servable_counters: Counter[SeriesKey] = Counter()  # the runtime's, from before each reload

    def record_request(self, context: RequestContext, code: str, now: float) -> None:
        with self.lock:
            self.request_counts[context.api, code] += 1
            self.request_durations.observe(now - context.arrived_at)
            self.last_request_at = now
            if context.queue_seconds is not None:
                self.queue_durations.observe(context.queue_seconds)
            if context.batch_row_count is not None:
                self.batch_sizes.observe(context.batch_row_count)
            if code == "OK":
                self.run_seconds += context.run_seconds
            else:
                self.failure_seconds += now - context.arrived_at

    def record_stages(self, stage_seconds: Mapping[str, float]) -> None:
        """The time that one request spent in each stage of a pipeline."""
        with self.lock:
            for stage, seconds in stage_seconds.items():
                self.stage_durations[stage].observe(seconds)

    def record_load(self, load_seconds: float | None) -> None:
        """`load_seconds` is None for a load that failed."""
        with self.lock:
            self.load_counts["failure" if load_seconds is None else "success"] += 1
            if load_seconds is not None:
                self.load_seconds = load_seconds

    def compute_totals(self) -> RequestTotals:
        with self.lock:
            success_count = sum(count for (_, code), count in self.request_counts.items() if code == "OK")
            return RequestTotals(
                success_count=success_count,
                success_seconds=max(0.0, self.request_durations.total - self.failure_seconds),
                failure_count=sum(self.request_counts.values()) - success_count,
                failure_seconds=self.failure_seconds,
                queue_seconds=self.queue_durations.total,
                run_seconds=self.run_seconds,
                run_count=sum(self.batch_sizes.counts),
                row_count=self.batch_sizes.total,
                last_request_at=self.last_request_at,
            )
