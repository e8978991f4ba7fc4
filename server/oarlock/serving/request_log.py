"""The log line of a finished request."""

import logging
import random
import traceback
from typing import Any

from oarlock.serving.logs import log_fields
from oarlock.serving.repository.model_version import ModelVersion
from oarlock.serving.request_context import RequestContext

log = logging.getLogger("oarlock.serving.call")  # the manual shows this name, so operators filter by it

MAX_ID_LENGTH = 128
_MAX_FAILURES_PER_SECOND = 10  # logging every failure would add to an overload


class RequestLogger:
    def __init__(self, logs_all_requests: bool) -> None:
        self._logs_all_requests = logs_all_requests
        self._current_second = self._failure_count = 0
        self._random = random.Random()  # `secrets` would make a system call, and release the GIL, for every rejection

    def log_request(
        self, context: RequestContext, model: ModelVersion | None, code: str, error: Exception | None, now: float
    ) -> None:
        """Gives the request an id if it has none. An error's message is omitted, as it can quote a tensor's value."""
        context.id = context.id or f"{self._random.getrandbits(64):016x}"
        if not (self._logs_all_requests or self._sample_failure(now)):
            return
        fields: dict[str, Any] = {"request_id": context.id[:MAX_ID_LENGTH], "api": context.api, "code": code}
        if model:
            fields |= {"model": model.name, "version": model.version}
        fields["seconds"] = round(now - context.arrived_at, 6)
        if error and code == "INTERNAL":
            fields |= {"error": type(error).__name__, "stack": "".join(traceback.format_tb(error.__traceback__))}
        level = logging.ERROR if code == "INTERNAL" else logging.WARNING if error else logging.INFO
        log.log(level, "request failed" if error else "request", extra=log_fields(**fields))

    def _sample_failure(self, now: float) -> bool:
        if self._current_second != int(now):
            self._current_second, self._failure_count = int(now), 0
        self._failure_count += 1
        return self._failure_count <= _MAX_FAILURES_PER_SECOND
