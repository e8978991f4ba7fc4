"""TLS and the bearer token, for both ports. Health checks need no token, since probes cannot easily hold one."""

import hmac
import ssl
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import grpc
from starlette.datastructures import Headers
from starlette.responses import JSONResponse
from starlette.types import ASGIApp, Receive, Scope, Send

from oarlock.api.grpc.deferred_read import bind_thread_pool
from oarlock.serving.settings import Settings
from oarlock_client.errors import InvalidArgumentError

_UNAUTHENTICATED_MESSAGE = "send the server's token in the header 'authorization: Bearer TOKEN'"
_PUBLIC_PATHS = {"/v2/health/live", "/v2/health/ready", "/"}  # the page holds no data, and prompts for the token
_PUBLIC_METHODS = {
    "/grpc.health.v1.Health/Check",
    "/grpc.health.v1.Health/Watch",
    "/inference.GRPCInferenceService/ServerLive",
    "/inference.GRPCInferenceService/ServerReady",
}


def check_tls_files(settings: Settings) -> None:
    """Fail at start with the reason; gRPC would report only that it cannot bind."""
    if not settings.tls_cert:
        return
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    description = f"{settings.tls_cert} and {settings.tls_key} as a PEM certificate and its unencrypted key"
    try:
        context.load_cert_chain(settings.tls_cert, settings.tls_key, password="")
        if settings.tls_client_ca:
            description = f"{settings.tls_client_ca} as a PEM certificate authority"
            context.load_verify_locations(settings.tls_client_ca)
    except OSError as error:
        raise InvalidArgumentError(f"cannot use {description}: {error}") from None


def load_grpc_credentials(settings: Settings) -> grpc.ServerCredentials | None:
    if not (settings.tls_cert and settings.tls_key):
        return None
    client_ca = settings.tls_client_ca.read_bytes() if settings.tls_client_ca else None
    key_and_chain = (settings.tls_key.read_bytes(), settings.tls_cert.read_bytes())
    return grpc.ssl_server_credentials([key_and_chain], client_ca, require_client_auth=client_ca is not None)


def get_uvicorn_tls_options(settings: Settings) -> dict[str, Any]:
    options: dict[str, Any] = {"ssl_certfile": settings.tls_cert, "ssl_keyfile": settings.tls_key}
    if settings.tls_client_ca:
        options |= {"ssl_ca_certs": str(settings.tls_client_ca), "ssl_cert_reqs": ssl.CERT_REQUIRED}
    return options


class GrpcTokenInterceptor(grpc.ServerInterceptor):
    def __init__(self, token: str, thread_pool: ThreadPoolExecutor) -> None:
        def reject_rpc(_: Any, rpc: grpc.ServicerContext) -> None:
            rpc.abort(grpc.StatusCode.UNAUTHENTICATED, _UNAUTHENTICATED_MESSAGE)

        self._token = token
        # A streaming handler suits a method of any cardinality, and rejects before the request's body is read.
        self._rejection_handler = grpc.stream_stream_rpc_method_handler(bind_thread_pool(reject_rpc, thread_pool))

    def intercept_service(self, continuation: Callable[[Any], Any], details: grpc.HandlerCallDetails) -> Any:
        header = dict(details.invocation_metadata).get("authorization", "")
        if details.method in _PUBLIC_METHODS or _has_token(header, self._token):
            return continuation(details)
        return self._rejection_handler


class HttpTokenMiddleware:
    def __init__(self, app: ASGIApp, token: str) -> None:
        self._app, self._token = app, token

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["path"] in _PUBLIC_PATHS or _has_token(Headers(scope=scope).get("authorization", ""), self._token):
            await self._app(scope, receive, send)
        else:
            response = JSONResponse({"error": _UNAUTHENTICATED_MESSAGE}, 401, {"www-authenticate": "Bearer"})
            await response(scope, receive, send)


def _has_token(header: str, token: str) -> bool:
    scheme, _, credentials = header.partition(" ")
    sent_token = credentials.strip().encode(errors="replace")
    return scheme.lower() == "bearer" and hmac.compare_digest(sent_token, token.encode())
