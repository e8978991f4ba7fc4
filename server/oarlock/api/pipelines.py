"""Requests that carry an image: `POST /v1/pipelines/NAME`, and the `Predict` method of the native service."""

import math

import pydantic_core
from starlette.requests import Request
from starlette.responses import Response
from starlette.routing import Route

from oarlock.api.http.handlers import HttpHandlerFactory
from oarlock.api.http.responses import make_json_response
from oarlock.serving.inference_service import InferenceService
from oarlock.serving.request_context import RequestContext
from oarlock_client import executor_pb2 as pb
from oarlock_client import wire
from oarlock_client.errors import InvalidArgumentError

API = "pipeline_http"


def create_routes(factory: HttpHandlerFactory) -> list[Route]:
    endpoint = factory.create_inference_endpoint(API, _handle_http_predict)
    paths = ("/v1/pipelines/{name}", "/v1/pipelines/{name}/versions/{version}")
    return [Route(path, endpoint, methods=["POST"]) for path in paths]


def handle_grpc_predict(service: InferenceService, context: RequestContext, message: bytes) -> bytes:
    request = wire.parse(pb.PredictRequest, message)
    context.id, context.model_name, context.model_version = request.id, request.pipeline, request.version
    result = pydantic_core.to_json(service.run_pipeline(context, request.image))
    return pb.PredictResponse(version=context.served_version, id=context.id, json=result.decode()).SerializeToString()


def _handle_http_predict(service: InferenceService, context: RequestContext, request: Request, body: bytes) -> Response:
    content_type = request.headers.get("content-type", "").lower()
    if content_type.endswith("form-urlencoded") and body and b"\0" not in body:  # every image's header has a zero byte
        raise InvalidArgumentError(
            "the body is text, not an image; with curl, use `--data-binary @FILE`, with the @ and not -d"
        )
    if content_type.startswith("multipart/"):
        raise InvalidArgumentError(
            "send the image as the whole body, as `curl --data-binary @FILE` does, not in a form"
        )
    if "timeout" in request.query_params:
        context.apply_timeout(_parse_timeout(request.query_params["timeout"]))
    return make_json_response(service.run_pipeline(context, body))


def _parse_timeout(text: str) -> float:
    try:
        seconds = float(text)
    except ValueError:
        seconds = math.nan
    if not seconds > 0:
        raise InvalidArgumentError(f"timeout must be a number of seconds above zero, not {text!r:.40}")
    return seconds
