"""Turns a protocol's functions, which take and return bytes and raise OarlockError, into gRPC method handlers."""

import threading
from collections.abc import Callable, Iterator, Mapping
from concurrent.futures import ThreadPoolExecutor
from typing import NoReturn, TypeAlias, TypeVar

import grpc
from google.protobuf.message import Message

from oarlock.api.grpc.deferred_read import DeferredReadExecutor, bind_thread_pool, set_error_status
from oarlock.api.response_text import truncate_message
from oarlock.api.thread_pool import RequestThreadPool
from oarlock.serving.inference_service import InferenceService
from oarlock.serving.request_context import RequestContext
from oarlock_client import wire
from oarlock_client.errors import CancelledError, OarlockError, ResourceExhaustedError

RequestType = TypeVar("RequestType", bound=Message)
GrpcInference: TypeAlias = Callable[[InferenceService, RequestContext, bytes], bytes]
MethodHandlers: TypeAlias = Mapping[str, grpc.RpcMethodHandler]


class GrpcHandlerFactory:
    """Health checks and quick queries have their own threads, so that inference never delays them."""

    def __init__(self, service: InferenceService) -> None:
        self.service = service
        self.thread_pool = RequestThreadPool(service.max_admitted_count + service.settings.max_streams, "grpc")
        self.control_plane_pool = ThreadPoolExecutor(4, "grpc-control")
        self._deferred_reads = DeferredReadExecutor(service, self.thread_pool)
        self._stream_slots = threading.Semaphore(service.settings.max_streams)

    def create_inference_handler(self, api: str, run_inference: GrpcInference) -> grpc.RpcMethodHandler:
        """For a unary method. It is registered as client-streaming, so that the handler decides when to read."""
        service = self.service

        def handle_rpc(messages: Iterator[bytes], rpc: grpc.ServicerContext) -> bytes | None:
            context, rejection = self._deferred_reads.admit_call(api, rpc)
            if rejection:
                set_error_status(rpc, service.fail_request(context, rejection), context.id)
                return None
            try:
                response = run_inference(service, context, _read_message(messages, context))
            except Exception as error:
                set_error_status(rpc, service.fail_request(context, error), context.id)
                return None
            service.complete_request(context)
            return response

        return grpc.stream_unary_rpc_method_handler(bind_thread_pool(handle_rpc, self._deferred_reads))

    def create_stream_handler(
        self, api: str, run_inference: GrpcInference, encode_error: Callable[[RequestContext, OarlockError], Message]
    ) -> grpc.RpcMethodHandler:
        """One response for each message, in order. A request that fails does not end the stream."""
        service = self.service

        def handle_message(message: bytes, rpc: grpc.ServicerContext) -> bytes:
            context = self._deferred_reads.create_context(api, rpc)
            try:
                response = run_inference(service, context, message)
            except Exception as error:
                return encode_error(context, service.fail_request(context, error)).SerializeToString()
            service.complete_request(context)
            return response

        def handle_rpc(messages: Iterator[bytes], rpc: grpc.ServicerContext) -> Iterator[bytes]:
            if not self._stream_slots.acquire(blocking=False):
                limit = service.settings.max_streams
                _abort_rpc(rpc, ResourceExhaustedError.code, f"too many open streams (max_streams is {limit})")
            if not rpc.add_callback(self._stream_slots.release):
                self._stream_slots.release()
            return (handle_message(message, rpc) for message in messages)

        return grpc.stream_stream_rpc_method_handler(handle_rpc)

    def create_query_handler(
        self, request_type: type[RequestType], run_query: Callable[[RequestType], Message], *, can_block: bool = False
    ) -> grpc.RpcMethodHandler:
        """For a method that runs no model."""

        def handle_rpc(message: bytes, rpc: grpc.ServicerContext) -> bytes:
            try:
                return run_query(wire.parse(request_type, message)).SerializeToString()
            except OarlockError as error:
                _abort_rpc(rpc, error.code, str(error))

        handler = handle_rpc if can_block else bind_thread_pool(handle_rpc, self.control_plane_pool)
        return grpc.unary_unary_rpc_method_handler(handler)


def _read_message(messages: Iterator[bytes], context: RequestContext) -> bytes:
    try:
        message = next(messages)
    except (StopIteration, grpc.RpcError):
        raise CancelledError("the call ended before its request had arrived") from None
    context.model_name = ""  # the header was only a hint
    return message


def _abort_rpc(rpc: grpc.ServicerContext, code: str, details: str) -> NoReturn:
    rpc.abort(grpc.StatusCode[code], truncate_message(details))
    raise AssertionError("abort returned")
