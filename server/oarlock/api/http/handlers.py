"""Turns a protocol's blocking functions into HTTP endpoints, with admission control and a thread for each request."""

import asyncio
from collections.abc import Awaitable, Callable
from contextlib import suppress
from typing import Any, TypeAlias

from starlette.requests import Request
from starlette.responses import Response

from oarlock.api.http.bodies import BodyReader, decompress_body, parse_json_object
from oarlock.api.http.responses import make_error_response
from oarlock.api.response_text import is_header_safe
from oarlock.api.thread_pool import RequestThreadPool
from oarlock.serving.inference_service import InferenceService
from oarlock.serving.request_context import RequestContext
from oarlock_client.errors import CancelledError

Endpoint: TypeAlias = Callable[[Request], Awaitable[Response]]
HttpInference: TypeAlias = Callable[[InferenceService, RequestContext, Request, bytes], Response]

_DISCONNECT_WATCH_DELAY_SECONDS = 0.01  # most requests finish sooner, and so never pay for a watcher task
_DISCONNECT_CHECK_SECONDS = 0.002
_MAX_QUERY_BYTES = 1 << 20


class HttpHandlerFactory:
    def __init__(self, service: InferenceService) -> None:
        self.service, settings = service, service.settings
        # The event loop already passes requests on one at a time, and limiting active threads would only delay them.
        self._thread_pool = RequestThreadPool(service.max_admitted_count, "http", max_active_seconds=0)
        self._body_reader = BodyReader(2 * (settings.max_queued_bytes + settings.max_message_bytes))

    def create_inference_endpoint(self, api: str, run_inference: HttpInference) -> Endpoint:
        """The route must have the path parameter `name`, and may have `version`."""
        service, max_body_bytes = self.service, self.service.settings.max_message_bytes

        def handle_body(context: RequestContext, request: Request, chunks: list[bytes]) -> Response:
            try:
                response = run_inference(service, context, request, decompress_body(chunks, request, max_body_bytes))
            except Exception as error:
                return make_error_response(service.fail_request(context, error))
            service.complete_request(context)
            return response

        async def serve_request(context: RequestContext, request: Request) -> Response:
            admission = service.admit_request(context)
            if admission and (rejection := await asyncio.wrap_future(admission)):
                return make_error_response(service.fail_request(context, rejection))
            async with self._body_reader.read_chunks(request, max_body_bytes) as chunks:
                if admission or service.is_overloaded():
                    await _check_client_connected(request)
                return await _await_response(
                    self.run_in_thread(handle_body, context, request, chunks), context, request
                )

        async def endpoint(request: Request) -> Response:
            context = RequestContext(api, service.clock)
            context.id = request.headers.get("x-request-id", "")
            context.model_name, context.model_version = get_model_key(request)
            try:
                response = await serve_request(context, request)
            except Exception as error:
                response = make_error_response(service.fail_request(context, error))
            if is_header_safe(context.id):
                response.headers["x-request-id"] = context.id
            return response

        return endpoint

    def run_in_thread(self, function: Callable[..., Any], *arguments: Any) -> Awaitable[Any]:
        return asyncio.get_running_loop().run_in_executor(self._thread_pool, function, *arguments)

    async def read_json_body(self, request: Request) -> dict[str, Any]:
        """The small JSON object, or empty body, of a request that runs no model."""
        async with self._body_reader.read_chunks(request, _MAX_QUERY_BYTES) as chunks:
            content = decompress_body(chunks, request, _MAX_QUERY_BYTES)
        return parse_json_object(content) if content.strip() else {}


def get_model_key(request: Request) -> tuple[str, str]:
    """The name and the version in the path. Either may be empty."""
    parameters = request.path_params
    return parameters.get("name", ""), parameters.get("version", "")


async def _check_client_connected(request: Request) -> None:
    """A disconnect that happened while the request was unread, here or in the kernel, is seen only after its body."""
    with suppress(TimeoutError):
        async with asyncio.timeout(_DISCONNECT_CHECK_SECONDS):
            await request.receive()
        raise CancelledError("the client disconnected")


async def _await_response(response: Awaitable[Response], context: RequestContext, request: Request) -> Response:
    """Meanwhile, record in `context` whether the client disconnects."""
    watchers: list[asyncio.Task[None]] = []

    async def watch_for_disconnect() -> None:
        await request.receive()
        context.is_client_connected = lambda: False

    loop = asyncio.get_running_loop()
    timer = loop.call_later(
        _DISCONNECT_WATCH_DELAY_SECONDS, lambda: watchers.append(loop.create_task(watch_for_disconnect()))
    )
    try:
        return await response
    finally:
        timer.cancel()
        for watcher in watchers:
            watcher.cancel()
