"""The gRPC port: both inference services, health and reflection."""

import math

import grpc
from google.protobuf import descriptor_pb2, descriptor_pool
from grpc_health.v1 import health_pb2
from grpc_reflection.v1alpha import reflection, reflection_pb2

from oarlock.api import executor, security
from oarlock.api.grpc import health
from oarlock.api.grpc.handlers import GrpcHandlerFactory
from oarlock.api.kserve import grpc_service, inference_pb2
from oarlock.serving.inference_service import InferenceService
from oarlock_client import calls, executor_pb2
from oarlock_client.channel import transport_options
from oarlock_client.errors import UnavailableError

_INFINITE_MILLISECONDS = 2**31 - 1


class GrpcServer:
    def __init__(self, service: InferenceService, host: str, port: int) -> None:
        settings, factory = service.settings, GrpcHandlerFactory(service)
        self._service = service
        token = settings.read_bearer_token()
        max_connection_milliseconds = math.ceil(settings.max_connection_seconds * 1000) or _INFINITE_MILLISECONDS
        self._server = server = grpc.server(
            factory.thread_pool,
            interceptors=[security.GrpcTokenInterceptor(token, factory.control_plane_pool)] if token else None,
            options=[
                *transport_options(int(settings.max_message_bytes)),
                # With automatic windows, gRPC buffers megabytes of every request, even of one that will be rejected.
                ("grpc.http2.lookahead_bytes", int(settings.read_ahead_bytes)),
                ("grpc.http2.bdp_probe", 0),
                ("grpc.so_reuseport", int(settings.workers > 1)),
                ("grpc.max_connection_age_ms", max_connection_milliseconds),
                ("grpc.keepalive_permit_without_calls", 1),
                ("grpc.http2.min_ping_interval_without_data_ms", 5000),
            ],
        )
        handlers_by_service = {
            calls.SERVICE: executor.create_handlers(factory),
            grpc_service.SERVICE: grpc_service.create_handlers(factory),
        }
        for name, handlers in handlers_by_service.items():
            server.add_registered_method_handlers(name, handlers)
        self._health = health.HealthService(server, handlers_by_service, factory.control_plane_pool)
        self.update_health()
        service_names = [*handlers_by_service, health.SERVICE, reflection.SERVICE_NAME]
        reflection.enable_server_reflection(service_names, server, _create_reflection_pool())

        address = f"[{host}]:{port}" if ":" in host else f"{host}:{port}"
        credentials = security.load_grpc_credentials(settings)
        try:
            self.port = (
                server.add_secure_port(address, credentials) if credentials else server.add_insecure_port(address)
            )
        except RuntimeError:
            raise UnavailableError(f"cannot listen for gRPC on {address}") from None

    def start(self) -> None:
        self._server.start()

    def update_health(self) -> None:
        self._health.set_ready(self._service.is_ready)

    def stop(self, timeout_seconds: float) -> None:
        """Reject new calls, and wait up to `timeout_seconds` for those in flight."""
        self.update_health()
        self._server.stop(timeout_seconds).wait()


def _create_reflection_pool() -> descriptor_pool.DescriptorPool:
    """The KServe schema is compiled under a private package name, and reflection must serve the public one."""
    pool = descriptor_pool.DescriptorPool()
    for module in (executor_pb2, health_pb2, reflection_pb2):
        pool.AddSerializedFile(module.DESCRIPTOR.serialized_pb)
    schema = descriptor_pb2.FileDescriptorProto.FromString(inference_pb2.DESCRIPTOR.serialized_pb)
    private_package, schema.package = schema.package, grpc_service.PACKAGE
    messages = list(schema.message_type)
    for message in messages:
        messages.extend(message.nested_type)
        for field in message.field:
            if field.type_name:
                field.type_name = field.type_name.replace(private_package, schema.package, 1)
    for method in schema.service[0].method:
        method.input_type = method.input_type.replace(private_package, schema.package, 1)
        method.output_type = method.output_type.replace(private_package, schema.package, 1)
    pool.Add(schema)
    return pool
