"""The work that a request needs a slot for."""

import math
import threading
from collections.abc import Callable, Hashable, Sequence
from typing import Any

from oarlock.serving.request_context import RequestContext


class Job:
    """The defaults are class attributes, so that a job that starts at once sets few of them."""

    context: RequestContext
    input_bytes = 0  # held while it waits
    run_bytes = 0  # needed to run
    batch_key: Hashable | None = None  # jobs with equal keys can be batched
    row_count = 1
    max_batch_row_count = 1

    # Set by the scheduler.
    wakeup: "threading.Lock | None" = None  # released when a waiting job is started, finished or dropped
    batch: Sequence["Job"] = ()  # on the job whose thread runs the batch: itself, then the other members
    single_threaded = False
    started_at: float | None = None
    run_seconds = 0.0
    batch_row_count: int | None = None  # on the first job of each successful run
    result: Any = None
    error: BaseException | None = None

    @property
    def runtime_deadline(self) -> float | None:
        return None if self.context.deadline == math.inf else self.context.deadline

    def prepare_to_wait(self) -> None:
        """Set `input_bytes` and `batch_key`, if they are expensive. A job that starts at once needs neither."""

    def run(self, single_threaded: bool) -> Any:
        raise NotImplementedError

    def run_batch(self, jobs: Sequence["Job"], single_threaded: bool) -> Sequence[Any] | None:
        """A result for each of `jobs`, or None if they must run separately."""
        return None


class FunctionJob(Job):
    """Calls `function(deadline, single_threaded)`, and is never batched."""

    def __init__(
        self, context: RequestContext, function: Callable[[float | None, bool], Any], input_bytes: int, run_bytes: int
    ) -> None:
        self.context, self._function, self.input_bytes, self.run_bytes = context, function, input_bytes, run_bytes

    def run(self, single_threaded: bool) -> Any:
        return self._function(self.runtime_deadline, single_threaded)
