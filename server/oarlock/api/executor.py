"""The `oarlock.v1.Executor` service."""

from functools import partial

from oarlock.api.grpc.handlers import GrpcHandlerFactory, MethodHandlers
from oarlock.api.pipelines import handle_grpc_predict
from oarlock.api.response_text import truncate_message
from oarlock.runtime import TensorSpec
from oarlock.serving.inference_service import InferenceService
from oarlock.serving.metrics.runtime_stats import get_model_labels, sum_pass_reports
from oarlock.serving.request_context import RequestContext
from oarlock_client import codec, wire
from oarlock_client import executor_pb2 as pb
from oarlock_client.errors import OarlockError

API = "grpc"


def create_handlers(factory: GrpcHandlerFactory) -> MethodHandlers:
    service = factory.service
    return {
        "Run": factory.create_inference_handler(API, _handle_run),
        "RunStream": factory.create_stream_handler(API, _handle_run, _encode_stream_error),
        "Predict": factory.create_inference_handler(API, handle_grpc_predict),
        "ListModels": factory.create_query_handler(pb.ListModelsRequest, lambda _: _list_models(service)),
        "DescribeModel": factory.create_query_handler(pb.DescribeModelRequest, partial(_describe_model, service)),
    }


def _handle_run(service: InferenceService, context: RequestContext, message: bytes) -> bytes:
    request, payloads = wire.split(pb.RunRequest, message, codec.DATA_FIELD)
    context.id, context.model_name, context.model_version = request.id, request.model, request.version
    feeds, layouts = codec.decode(request.feeds, payloads)
    outputs = service.run_model(context, feeds, request.fetch[:], request.convert, layouts)
    return codec.encode(pb.RunResponse(version=context.served_version, id=context.id), outputs)


def _encode_stream_error(context: RequestContext, error: OarlockError) -> pb.RunResponse:
    status = pb.Error(code=error.code, message=truncate_message(str(error)))
    return pb.RunResponse(version=context.served_version, id=context.id, error=status)


def _list_models(service: InferenceService) -> pb.ListModelsResponse:
    return pb.ListModelsResponse(models=[status._asdict() for status in service.list_model_statuses()])


def _describe_model(service: InferenceService, request: pb.DescribeModelRequest) -> pb.ModelDescription:
    version, servable = service.describe_model(request.model, request.version)
    return pb.ModelDescription(
        name=request.model,
        version=version,
        kind=servable.kind,
        inputs=map(_encode_spec, servable.inputs),
        outputs=map(_encode_spec, servable.outputs),
        batching=servable.batching,
        passes=[total._asdict() for total in sum_pass_reports(servable.models)],
        **get_model_labels(servable.models),
    )


def _encode_spec(spec: TensorSpec) -> pb.TensorSpec:
    return pb.TensorSpec(name=spec.name, dtype=spec.dtype.name, shape=spec.shape, lod_level=spec.lod_level)
