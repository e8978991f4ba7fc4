"""Puts a gRPC inference call through admission control, and gives it a thread only once it is to be read.

Passing a call to a thread costs as much as rejecting it. So during an overload, a handler starts on gRPC's polling
thread. Unless the call is rejected there, the handler unwinds, and runs again from its start once it is admitted.

This is the only module that relies on behaviour that grpcio does not document:
- a handler runs on its `experimental_thread_pool` attribute, which must be a ThreadPoolExecutor;
- a handler that raises a BaseException that is not an Exception leaves its call open;
- a handler that returns None ends its call with the status that it has set;
- `time_remaining` is a very large number, and not None, for a call with no deadline.
"""

import math
import threading
from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor
from functools import partial
from typing import Any

import grpc

from oarlock.api.response_text import is_header_safe, truncate_message
from oarlock.api.thread_pool import RequestThreadPool
from oarlock.serving.inference_service import InferenceService
from oarlock.serving.request_context import RequestContext
from oarlock.serving.scheduler.state import AdmissionFuture
from oarlock_client.calls import MODEL_HEADER
from oarlock_client.errors import OarlockError, ResourceExhaustedError

_ADMITTED: AdmissionFuture = Future()
_ADMITTED.set_result(None)


class _DeferCall(BaseException):
    def __init__(self, context: RequestContext, admission: AdmissionFuture) -> None:
        self.context, self.admission = context, admission


class DeferredReadExecutor(ThreadPoolExecutor):
    """It subclasses ThreadPoolExecutor only because gRPC requires that, and starts no thread of its own."""

    def __init__(self, service: InferenceService, thread_pool: RequestThreadPool) -> None:
        super().__init__(1)
        self._service, self._thread_pool = service, thread_pool
        self._attempt = threading.local()

    def submit(self, function: Callable[..., Any], /, *arguments: Any) -> Future[Any]:  # type: ignore[override]
        if self._service.is_overloaded():
            self._run_attempt(function, arguments, can_block=False)
        else:
            self._thread_pool.start_task(self._run_attempt, function, arguments)
        return _ADMITTED  # gRPC uses the future only for `maximum_concurrent_rpcs`, which is not set

    def admit_call(self, api: str, rpc: grpc.ServicerContext) -> tuple[RequestContext, OarlockError | None]:
        """A handler's first step. Returns the request's context, and its rejection if it must not be read."""
        attempt = self._attempt
        if attempt.resumed_call:
            return attempt.resumed_call
        context = self.create_context(api, rpc)
        context.get_connection_id = rpc.peer
        try:
            admission = self._service.admit_request(context, lambda: _get_model_hint(rpc))
        except ResourceExhaustedError as rejection:
            return context, rejection.with_traceback(None)
        if admission:
            cancel_request = partial(self._service.cancel_deferred_request, context)
            if not rpc.add_callback(cancel_request):
                cancel_request()
            raise _DeferCall(context, admission)
        if not attempt.can_block:
            raise _DeferCall(context, _ADMITTED)
        return context, None

    def create_context(self, api: str, rpc: grpc.ServicerContext) -> RequestContext:
        remaining_seconds = rpc.time_remaining()
        timeout_seconds = remaining_seconds if remaining_seconds < 1e9 else math.inf
        mark_thread_blocked = self._thread_pool.mark_thread_blocked
        return RequestContext(api, self._service.clock, timeout_seconds, rpc.is_active, mark_thread_blocked)

    def _run_attempt(
        self,
        function: Callable[..., Any],
        arguments: tuple[Any, ...],
        resumed_call: tuple[RequestContext, OarlockError | None] | None = None,
        can_block: bool = True,
    ) -> None:
        self._attempt.resumed_call, self._attempt.can_block = resumed_call, can_block
        try:
            function(*arguments)
        except _DeferCall as deferred:
            deferred.admission.add_done_callback(partial(self._resume_call, function, arguments, deferred.context))
        finally:
            self._attempt.resumed_call = None

    def _resume_call(
        self,
        function: Callable[..., Any],
        arguments: tuple[Any, ...],
        context: RequestContext,
        admission: AdmissionFuture,
    ) -> None:
        if rejection := admission.result():
            self._run_attempt(function, arguments, (context, rejection))  # it does not block, so it needs no thread
        else:
            self._thread_pool.start_task(self._run_attempt, function, arguments, (context, None))


def bind_thread_pool(handler: Callable[[Any, Any], Any], thread_pool: ThreadPoolExecutor) -> Callable[[Any, Any], Any]:
    """A handler that gRPC runs on `thread_pool`, and not on the server's pool."""
    bound_handler: Any = partial(handler)
    bound_handler.experimental_thread_pool = thread_pool
    return bound_handler


def set_error_status(rpc: grpc.ServicerContext, error: OarlockError, request_id: str) -> None:
    """For a handler that then returns None. During an overload, that is cheaper than `abort` and its exception."""
    rpc.set_code(grpc.StatusCode[error.code])
    rpc.set_details(truncate_message(str(error)))
    if is_header_safe(request_id):
        rpc.set_trailing_metadata((("x-request-id", request_id),))


def _get_model_hint(rpc: grpc.ServicerContext) -> str:
    return dict(rpc.invocation_metadata()).get(MODEL_HEADER, b"").decode(errors="replace")
