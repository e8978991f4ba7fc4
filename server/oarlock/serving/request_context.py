"""The properties of one inference request, from the arrival of its headers until its response is encoded."""

import math
from collections.abc import Callable, Hashable
from typing import TypeAlias

from oarlock_client.errors import CancelledError, DeadlineExceededError, OarlockError

Clock: TypeAlias = Callable[[], float]  # time.monotonic, except in tests

# A client starts its timer before the request arrives, so it disconnects slightly before the server's deadline.
_DEADLINE_SKEW_SECONDS = 0.03


class RequestContext:
    """The transport fills in `id`, `model_name` and `model_version` as soon as it has parsed them."""

    id = ""
    model_name = ""
    model_version = ""  # as requested; empty for the newest
    has_deadline_from_body = False  # so the deadline was unknown while the request was unread

    # Set by InferenceService.
    served_version = ""
    queue_seconds: float | None = None  # None if the request never ran
    run_seconds = 0.0
    batch_row_count: int | None = None  # on one request of each successful run

    def __init__(
        self,
        api: str,
        clock: Clock,
        timeout_seconds: float = math.inf,
        is_client_connected: Callable[[], bool] = lambda: True,
        mark_thread_blocked: Callable[[], None] = lambda: None,
        get_connection_id: Callable[[], Hashable] | None = None,
    ) -> None:
        """`mark_thread_blocked` is called before a long wait or run.

        `get_connection_id` is for a transport on which a request's model may be unknown until its body is read.
        """
        self.api, self._clock = api, clock
        self.arrived_at = now = clock()
        self.deadline = now + timeout_seconds
        self.is_client_connected = is_client_connected
        self.mark_thread_blocked = mark_thread_blocked
        self.get_connection_id = get_connection_id

    def apply_timeout(self, timeout_seconds: float) -> None:
        """Shorten the deadline to a timeout that the request itself contains."""
        if self.arrived_at + timeout_seconds < self.deadline:
            self.deadline, self.has_deadline_from_body = self.arrived_at + timeout_seconds, True

    def get_abort_error(self, now: float) -> OarlockError | None:
        """Why the client no longer needs a response, if it does not."""
        if self.deadline <= now:
            return make_deadline_error()
        return None if self.is_client_connected() else self.make_disconnect_error(now)

    def make_disconnect_error(self, now: float) -> OarlockError:
        if self.deadline <= now + _DEADLINE_SKEW_SECONDS:
            return make_deadline_error()
        return CancelledError("the client disconnected")

    def raise_if_aborted(self) -> None:
        if error := self.get_abort_error(self._clock()):
            raise error


def make_deadline_error() -> DeadlineExceededError:
    return DeadlineExceededError("the deadline passed before the request could run")
