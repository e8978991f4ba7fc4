"""The protocol over gRPC."""

from collections.abc import Callable, Iterator, Sequence
from typing import Any

import grpc

from oarlock.api.grpc.handlers import GrpcHandlerFactory, MethodHandlers
from oarlock.api.kserve import inference_pb2 as pb
from oarlock.api.kserve import queries, tensors
from oarlock.api.kserve.inference import apply_timeout, run_inference
from oarlock.api.response_text import truncate_message
from oarlock.program import Array
from oarlock.serving.inference_service import InferenceService
from oarlock.serving.request_context import RequestContext
from oarlock_client import codec, wire
from oarlock_client.errors import InvalidArgumentError, OarlockError

API = "kserve_grpc"
PACKAGE = "inference"
SERVICE = f"{PACKAGE}.GRPCInferenceService"

_RAW_INPUTS_FIELD = pb.ModelInferRequest.RAW_INPUT_CONTENTS_FIELD_NUMBER
_RAW_OUTPUTS_FIELD = pb.ModelInferResponse.RAW_OUTPUT_CONTENTS_FIELD_NUMBER
_CONTENTS_FIELDS = {
    "BOOL": "bool_contents",
    **dict.fromkeys(("INT8", "INT16", "INT32"), "int_contents"),
    "INT64": "int64_contents",
    **dict.fromkeys(("UINT8", "UINT16", "UINT32"), "uint_contents"),
    "UINT64": "uint64_contents",
    "FP32": "fp32_contents",
    "FP64": "fp64_contents",
}


def create_handlers(factory: GrpcHandlerFactory) -> MethodHandlers:
    service = factory.service

    def get_model_name(request: Any) -> str:
        return request.model_name or request.repository_name

    nonblocking_queries: dict[str, Callable[[Any], Any]] = {
        "ServerLive": lambda _: {"live": True},
        "ServerReady": lambda _: {"ready": service.is_ready},
        "ServerMetadata": lambda _: queries.get_server_metadata(),
        "ModelReady": lambda request: {"ready": queries.is_model_ready(service, request.name, request.version)},
        "ModelMetadata": lambda request: queries.get_model_metadata(service, request.name, request.version),
        "ModelConfig": lambda request: {"config": queries.get_model_config(service, request.name, request.version)},
        "RepositoryIndex": lambda request: {"models": queries.list_models(service, request.ready)},
    }
    blocking_queries: dict[str, Callable[[Any], Any]] = {
        "ModelStatistics": lambda request: queries.get_statistics(service, request.name, request.version),
        "RepositoryModelLoad": lambda request: queries.load_model(service, get_model_name(request), request.parameters),
        "RepositoryModelUnload": lambda request: service.unload_model(get_model_name(request)),
    }

    def create_handler(method: str, run_query: Callable[[Any], Any]) -> grpc.RpcMethodHandler:
        request_type, response_type = getattr(pb, f"{method}Request"), getattr(pb, f"{method}Response")
        return factory.create_query_handler(
            request_type,
            lambda request: response_type(**run_query(request) or {}),
            can_block=method in blocking_queries,
        )

    return {
        "ModelInfer": factory.create_inference_handler(API, _handle_infer),
        "ModelStreamInfer": factory.create_stream_handler(API, _handle_stream_infer, _encode_stream_error),
        **{method: create_handler(method, query) for method, query in (nonblocking_queries | blocking_queries).items()},
    }


def _handle_infer(service: InferenceService, context: RequestContext, message: bytes) -> bytes:
    request, payloads = wire.split(pb.ModelInferRequest, message, _RAW_INPUTS_FIELD)
    context.id, context.model_name, context.model_version = request.id, request.model_name, request.model_version
    if "timeout" in request.parameters:
        timeout = request.parameters["timeout"]
        apply_timeout(context, getattr(timeout, timeout.WhichOneof("parameter_choice") or "int64_param"))
    requested_outputs = []
    for output in request.outputs:
        requested_outputs.append(output.name)
        if output.parameters:
            tensors.reject_unsupported_parameters(output.name, output.parameters)
    inputs = _decode_raw_inputs(request, payloads) if payloads else _decode_typed_inputs(request)
    outputs = run_inference(service, context, inputs, requested_outputs)
    response = pb.ModelInferResponse(model_name=context.model_name, model_version=context.served_version, id=context.id)
    for name, array in outputs.items():
        response.outputs.add(name=name, datatype=tensors.get_datatype(name, array.dtype), shape=array.shape)
    return wire.join(response, _RAW_OUTPUTS_FIELD, outputs.values())


def _decode_raw_inputs(request: pb.ModelInferRequest, payloads: Sequence[wire.Payload]) -> Iterator[tuple[str, Array]]:
    if len(request.inputs) != len(payloads):
        raise InvalidArgumentError(
            f"the request has {len(request.inputs)} inputs but {len(payloads)} raw_input_contents; "
            "either every input is raw or none is"
        )
    for tensor, payload in zip(request.inputs, payloads, strict=True):
        name = tensor.name
        if tensor.HasField("contents") and tensor.contents.ByteSize():
            raise InvalidArgumentError(f"tensor {name!r} has both contents and raw_input_contents")
        yield name, codec.from_raw(name, tensors.get_dtype(name, tensor.datatype), tensor.shape[:], payload)


def _decode_typed_inputs(request: pb.ModelInferRequest) -> Iterator[tuple[str, Array]]:
    for tensor in request.inputs:
        name = tensor.name
        tensors.reject_unsupported_parameters(name, tensor.parameters)
        dtype, field = tensors.get_dtype(name, tensor.datatype), _CONTENTS_FIELDS.get(tensor.datatype)
        populated_fields = [descriptor.name for descriptor, _ in tensor.contents.ListFields()]
        if not field or populated_fields not in ([], [field]):
            expected_field = field or "raw_input_contents"
            raise InvalidArgumentError(f"tensor {name!r} is {tensor.datatype}, whose values belong in {expected_field}")
        yield name, tensors.decode_values(name, dtype, tensor.shape[:], getattr(tensor.contents, field)[:])


def _handle_stream_infer(service: InferenceService, context: RequestContext, message: bytes) -> bytes:
    response = _handle_infer(service, context, message)
    return wire.prefix(pb.ModelStreamInferResponse.INFER_RESPONSE_FIELD_NUMBER, len(response)) + response


def _encode_stream_error(context: RequestContext, error: OarlockError) -> pb.ModelStreamInferResponse:
    return pb.ModelStreamInferResponse(error_message=truncate_message(str(error)), infer_response={"id": context.id})
