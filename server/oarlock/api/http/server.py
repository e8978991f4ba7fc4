"""The HTTP port: the KServe routes, the pipeline routes, the status page and /metrics."""

import asyncio
import re
import socket
import threading
from typing import Any

import uvicorn
from starlette.applications import Starlette
from starlette.exceptions import HTTPException
from starlette.requests import Request
from starlette.responses import Response
from starlette.routing import Route
from starlette.types import ASGIApp
from uvicorn.protocols.http.httptools_impl import HttpToolsProtocol

from oarlock.api import pipelines, security
from oarlock.api.http import status_page
from oarlock.api.http.handlers import HttpHandlerFactory
from oarlock.api.http.responses import make_error_response, make_json_response
from oarlock.api.kserve import http_routes
from oarlock.serving.inference_service import InferenceService
from oarlock.serving.metrics.families import CONTENT_TYPE, render_samples
from oarlock_client.errors import OarlockError

_MAX_HEADER_BYTES = 64 * 1024
_H2C_UPGRADE_HEADER = re.compile(rb"\r\nupgrade:[ \t]*h2c(?=\r\n)", re.IGNORECASE)


class _HttpProtocol(HttpToolsProtocol):
    """uvicorn's httptools parser does not limit headers, and drops the body of a request that offers an upgrade to
    HTTP/2, as Java's HttpClient does by default.
    """

    _header_bytes: int | None = 0  # None once the headers are complete
    _tail = b""

    def data_received(self, data: bytes) -> None:
        if self._header_bytes is not None:
            # The blank line may be split between two reads, and then what follows it is the body.
            end = (self._tail + data[: _MAX_HEADER_BYTES + 4]).find(b"\r\n\r\n")
            byte_count = len(data) if end < 0 else end + 4 - len(self._tail)
            self._tail = (self._tail + data[-3:])[-3:] if end < 0 else b""
            self._header_bytes += byte_count
            if self._header_bytes > _MAX_HEADER_BYTES:
                self.send_400_response(f"The request line and headers are over {_MAX_HEADER_BYTES} bytes.")
                return
            if upgrade := _H2C_UPGRADE_HEADER.search(data, 0, byte_count):
                data = data[: upgrade.start()] + data[upgrade.end() :]
        super().data_received(data)

    def on_headers_complete(self) -> None:
        self._header_bytes = None
        super().on_headers_complete()

    def on_message_complete(self) -> None:
        self._header_bytes = 0
        super().on_message_complete()


class HttpServer:
    def __init__(self, service: InferenceService, listener: socket.socket) -> None:
        config = uvicorn.Config(
            _create_app(service),
            http=_HttpProtocol,
            lifespan="off",
            ws="none",
            log_config=None,
            access_log=False,
            proxy_headers=False,
            server_header=False,
            timeout_keep_alive=75,  # above load balancers' idle timeouts, or they would reuse a closing connection
            timeout_graceful_shutdown=round(service.settings.shutdown_seconds),
            **security.get_uvicorn_tls_options(service.settings),
        )
        config.load()
        self._server = uvicorn.Server(config)
        self._thread = threading.Thread(target=self._server.run, args=([listener],), name="http-loop", daemon=True)

    def start(self) -> None:
        self._thread.start()

    def begin_shutdown(self) -> None:
        """Stop accepting connections, and finish the requests in flight."""
        self._server.should_exit = True

    def wait_for_shutdown(self) -> None:
        self._thread.join()


def _create_app(service: InferenceService) -> ASGIApp:
    async def serve_metrics(_: Request) -> Response:
        text = await asyncio.to_thread(lambda: render_samples(service.collect_metrics()))
        return Response(text, media_type=CONTENT_TYPE)

    async def handle_oarlock_error(_: Request, error: Any) -> Response:
        return make_error_response(error)

    async def handle_routing_error(request: Request, error: Any) -> Response:
        message = f"{error.detail}: {request.method} {request.scope['path']}"
        response = make_json_response({"error": message}, error.status_code)
        response.headers.update(error.headers or {})
        return response

    factory = HttpHandlerFactory(service)
    routes = [
        *http_routes.create_routes(factory),
        *pipelines.create_routes(factory),
        *status_page.create_routes(service),
        Route("/metrics", serve_metrics),
    ]
    error_handlers: dict[Any, Any] = {OarlockError: handle_oarlock_error, HTTPException: handle_routing_error}
    app = Starlette(routes=routes, exception_handlers=error_handlers)
    token = service.settings.read_bearer_token()
    return security.HttpTokenMiddleware(app, token) if token else app
