"""The standard `grpc.health.v1.Health` service."""

from collections.abc import Iterable
from concurrent.futures import ThreadPoolExecutor

import grpc
from grpc_health.v1 import health, health_pb2, health_pb2_grpc

from oarlock.api.grpc.deferred_read import bind_thread_pool

SERVICE = health.SERVICE_NAME


class HealthService:
    def __init__(self, server: grpc.Server, service_names: Iterable[str], thread_pool: ThreadPoolExecutor) -> None:
        self._service_names = ["", *service_names]
        self._servicer = health.HealthServicer(experimental_thread_pool=thread_pool)
        self._servicer.Check = bind_thread_pool(self._servicer.Check, thread_pool)
        self._is_ready: bool | None = None
        health_pb2_grpc.add_HealthServicer_to_server(self._servicer, server)

    def set_ready(self, is_ready: bool) -> None:
        if self._is_ready != is_ready:
            self._is_ready = is_ready
            statuses = health_pb2.HealthCheckResponse
            for name in self._service_names:
                self._servicer.set(name, statuses.SERVING if is_ready else statuses.NOT_SERVING)
