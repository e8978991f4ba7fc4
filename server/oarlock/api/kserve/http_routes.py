"""The protocol over HTTP, with the binary tensor extension."""

import asyncio
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any, TypeVar

import pydantic_core
from pydantic import BaseModel, ConfigDict, Field, NonNegativeInt, ValidationError
from starlette.requests import Request
from starlette.responses import Response
from starlette.routing import Route

from oarlock.api.http.bodies import parse_json_object
from oarlock.api.http.handlers import Endpoint, HttpHandlerFactory, get_model_key
from oarlock.api.http.responses import make_json_response
from oarlock.api.kserve import queries, tensors
from oarlock.api.kserve.inference import apply_timeout, run_inference
from oarlock.config.settings_files import format_validation_error
from oarlock.program import Array
from oarlock.serving.inference_service import InferenceService
from oarlock.serving.request_context import RequestContext
from oarlock_client import codec, wire
from oarlock_client.errors import InvalidArgumentError, TooLargeError

API = "kserve_http"

_JSON_LENGTH_HEADER = "inference-header-content-length"
_JSON_LIMIT_DIVISOR = 4  # a parsed number takes many times the memory of its text


class _JsonObject(BaseModel):
    model_config = ConfigDict(strict=True)

    parameters: dict[str, Any] | None = None

    def get_flag(self, key: str, default: bool) -> bool:
        value = (self.parameters or {}).get(key, default)
        if type(value) is not bool:
            raise InvalidArgumentError(f"the parameter {key!r} must be true or false")
        return value


class _JsonInput(_JsonObject):
    name: str
    datatype: str
    shape: list[NonNegativeInt] = Field(fail_fast=True)
    data: Any = None


class _JsonOutput(_JsonObject):
    name: str


class _JsonInferRequest(_JsonObject):
    id: str | None = None
    inputs: list[_JsonInput] = Field(fail_fast=True)
    outputs: list[_JsonOutput] | None = None


_Schema = TypeVar("_Schema", bound=_JsonObject)


def create_routes(factory: HttpHandlerFactory) -> list[Route]:
    service = factory.service

    def create_model_endpoint(query: Callable[[InferenceService, str, str], Any], can_block: bool = False) -> Endpoint:
        async def endpoint(request: Request) -> Response:
            run_query = partial(query, service, *get_model_key(request))
            return make_json_response(await asyncio.to_thread(run_query) if can_block else run_query())

        return endpoint

    async def get_server_metadata(_: Request) -> Response:
        return make_json_response(queries.get_server_metadata())

    async def get_health(request: Request) -> Response:
        is_healthy = service.is_ready or request.scope["path"].endswith("live")
        return make_json_response({"live": True, "ready": service.is_ready}, 200 if is_healthy else 503)

    async def get_model_readiness(request: Request) -> Response:
        name, version = get_model_key(request)
        is_ready = bool(service.list_ready_versions(name, version))
        return make_json_response({"name": name, "ready": is_ready}, 200 if is_ready else 503)

    async def list_models(request: Request) -> Response:
        only_ready = (await factory.read_json_body(request)).get("ready") is True
        return make_json_response(queries.list_models(service, only_ready))

    async def load_model(request: Request) -> Response:
        parameters = _validate_document(_JsonObject, await factory.read_json_body(request)).parameters or {}
        await factory.run_in_thread(queries.load_model, service, request.path_params["name"], parameters)
        return make_json_response({})

    async def unload_model(request: Request) -> Response:
        await factory.run_in_thread(service.unload_model, request.path_params["name"])
        return make_json_response({})

    get_statistics = create_model_endpoint(queries.get_statistics, can_block=True)
    model_routes = [
        ("POST", "/infer", factory.create_inference_endpoint(API, _handle_infer)),
        ("GET", "/ready", get_model_readiness),
        ("GET", "/config", create_model_endpoint(queries.get_model_config)),
        ("GET", "/stats", get_statistics),
        ("GET", "", create_model_endpoint(queries.get_model_metadata)),
    ]
    routes = [
        ("GET", "/v2/models/stats", get_statistics),
        *(
            (method, f"/v2/models/{{name}}{version}{action}", endpoint)
            for method, action, endpoint in model_routes
            for version in ("", "/versions/{version}")
        ),
        ("GET", "/v2", get_server_metadata),
        ("GET", "/v2/health/live", get_health),
        ("GET", "/v2/health/ready", get_health),
        ("POST", "/v2/repository/index", list_models),
        ("POST", "/v2/repository/models/{name}/load", load_model),
        ("POST", "/v2/repository/models/{name}/unload", unload_model),
    ]
    return [Route(path, endpoint, methods=[method]) for method, path, endpoint in routes]


def _handle_infer(service: InferenceService, context: RequestContext, http_request: Request, body: bytes) -> Response:
    json_length = _get_json_length(http_request, body, service.settings.max_message_bytes // _JSON_LIMIT_DIVISOR)
    request = _validate_document(_JsonInferRequest, parse_json_object(body[:json_length]))
    context.id = request.id or context.id
    apply_timeout(context, (request.parameters or {}).get("timeout", 0))
    is_binary_by_default = request.get_flag("binary_data_output", False)
    is_binary = {}
    for output in request.outputs or ():
        tensors.reject_unsupported_parameters(output.name, output.parameters or {})
        is_binary[output.name] = output.get_flag("binary_data", is_binary_by_default)

    outputs = run_inference(service, context, _decode_inputs(request, memoryview(body)[json_length:]), list(is_binary))

    json_outputs, payloads = [], []
    for name, array in outputs.items():
        datatype = tensors.get_datatype(name, array.dtype)
        tensor: dict[str, Any] = {"name": name, "datatype": datatype, "shape": array.shape}
        if is_binary.get(name, is_binary_by_default):
            tensor["parameters"] = {"binary_data_size": array.nbytes}
            payloads.append(array)
        else:
            tensor["data"] = array.ravel().tolist()
        json_outputs.append(tensor)
    document = {
        "model_name": context.model_name,
        "model_version": context.served_version,
        "id": request.id or "",
        "outputs": json_outputs,
    }
    if not payloads:
        return make_json_response(document)
    parts: list[Any] = [pydantic_core.to_json(document), *payloads]
    headers = {_JSON_LENGTH_HEADER: str(len(parts[0]))}
    return Response(b"".join(parts), headers=headers, media_type="application/octet-stream")


def _validate_document(schema: type[_Schema], document: dict[str, Any]) -> _Schema:
    for key in ("inputs", "outputs"):
        if isinstance(document.get(key), list) and len(document[key]) > wire.MAX_FIELDS:
            raise TooLargeError(f"the request has more than {wire.MAX_FIELDS} {key}")
    try:
        return schema.model_validate(document)
    except ValidationError as error:
        raise InvalidArgumentError(f"the request is not valid: {format_validation_error(error)}") from None


def _get_json_length(request: Request, body: bytes, max_bytes: int) -> int:
    text = request.headers.get(_JSON_LENGTH_HEADER, str(len(body)))
    if not (text.isascii() and text.isdecimal() and len(text) < 20 and int(text) <= len(body)):
        raise InvalidArgumentError(f"Inference-Header-Content-Length is {text!r}, but the body has {len(body)} bytes")
    if int(text) > max_bytes:
        raise TooLargeError(f"the JSON is over {max_bytes} bytes, max_message_bytes / 4; send tensors as binary")
    return int(text)


def _decode_inputs(request: _JsonInferRequest, binary_data: memoryview) -> Iterator[tuple[str, Array]]:
    for tensor in request.inputs:
        name, parameters = tensor.name, tensor.parameters or {}
        tensors.reject_unsupported_parameters(name, parameters)
        dtype, size = tensors.get_dtype(name, tensor.datatype), parameters.get("binary_data_size")
        if size is None and type(tensor.data) is list:
            yield name, tensors.decode_values(name, dtype, tensor.shape, tensor.data)
        elif type(size) is not int or tensor.data is not None:
            raise InvalidArgumentError(f"tensor {name!r} needs either a list as 'data' or a binary_data_size")
        elif not 0 <= size <= len(binary_data):
            raise InvalidArgumentError(
                f"tensor {name!r} has binary_data_size {size}, but {len(binary_data)} bytes remain"
            )
        else:
            yield name, codec.from_raw(name, dtype, tensor.shape, binary_data[:size])
            binary_data = binary_data[size:]
    if len(binary_data):
        raise InvalidArgumentError(f"{len(binary_data)} bytes follow the last tensor")
