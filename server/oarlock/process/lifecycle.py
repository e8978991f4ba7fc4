"""The life of a serving process: listen, load, serve and maintain, then shut down gracefully on a signal."""

import gc
import logging
import math
import sys
import threading
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor

from oarlock.api.grpc.server import GrpcServer
from oarlock.api.http.server import HttpServer
from oarlock.process.cpu_scheduling import ThreadPolicySwitcher
from oarlock.process.memory import MemoryTrimmer, tune_allocator
from oarlock.process.signals import catch_shutdown_signals
from oarlock.process.sockets import bind_socket
from oarlock.serving.inference_service import InferenceService
from oarlock.serving.logs import log_fields
from oarlock.serving.settings import Settings

log = logging.getLogger(__name__)

_MAINTENANCE_INTERVAL_SECONDS = 0.25
_ADMISSION_INTERVAL_SECONDS = 0.1
_MODEL_IN_USE_SECONDS = 1.0


class ModelServer:
    """Both ports over one InferenceService."""

    def __init__(self, service: InferenceService) -> None:
        self.service = service
        self.grpc_port = self.http_port = 0
        self._transports: tuple[GrpcServer, HttpServer] | None = None
        self._stopping, self._stopped = threading.Event(), threading.Event()

    def listen(self) -> None:
        settings = self.service.settings
        reuse_port = settings.workers > 1
        listener = bind_socket(settings.host, settings.http_port, reuse_port=reuse_port)
        listener.listen(2048)
        host, self.http_port = listener.getsockname()[:2]
        if not reuse_port:
            bind_socket(host, settings.grpc_port).close()  # reports why a port is unavailable, which gRPC does not
        grpc, http = GrpcServer(self.service, host, settings.grpc_port), HttpServer(self.service, listener)
        self._transports, self.grpc_port = (grpc, http), grpc.port
        grpc.start()
        http.start()
        threading.Thread(target=self._run_admission_timer, name="admission-timer", daemon=True).start()

    def load_models(self) -> None:
        self.service.load_models()
        self._update_health()

    def run_maintenance(self) -> None:
        """Until `stop`: reload changed models, return freed memory, and adapt the thread policy to the load.

        Files are polled because change notifications miss network mounts and replaced symbolic links.
        """
        repository, scheduler = self.service.repository, self.service.scheduler
        poll_seconds, polled_at = self.service.settings.poll_seconds or math.inf, time.monotonic()
        trimmer, policy_switcher = MemoryTrimmer(polled_at), ThreadPolicySwitcher()
        while not self._stopping.wait(min(poll_seconds, _MAINTENANCE_INTERVAL_SECONDS)):
            if time.monotonic() - polled_at >= poll_seconds:
                try:
                    repository.poll_files()
                except Exception:
                    log.exception("the scan for changed models failed")
                polled_at = time.monotonic()
            now = time.monotonic()
            trimmer.trim_if_needed(scheduler.run_size_change_count, now)
            run_seconds = self.service.list_run_seconds(used_since=now - _MODEL_IN_USE_SECONDS)
            policy_switcher.update_policy(scheduler.overload_failure_count, run_seconds)
            self._update_health()

    def stop(self) -> None:
        self.service.begin_shutdown()
        self._stopping.set()
        if self._transports:
            grpc, http = self._transports
            http.begin_shutdown()
            grpc.stop(self.service.settings.shutdown_seconds)
            http.wait_for_shutdown()
        self._stopped.set()

    def _run_admission_timer(self) -> None:
        """Separate from maintenance, which a load blocks, and which ends before the last requests do."""
        while not self._stopped.wait(_ADMISSION_INTERVAL_SECONDS):
            self.service.scheduler.admit_deferred_requests()

    def _update_health(self) -> None:
        if self._transports:
            self._transports[0].update_health()


def create_service(settings: Settings, worker_index: int = 0) -> InferenceService:
    """Configure this process for serving. This initialises the device, so a supervisor must never call it."""
    tune_allocator()
    service = InferenceService(settings, worker_index)
    gc.freeze()  # a collection stops every thread, and need never traverse the imported modules
    sys.setswitchinterval(0.001)  # a model that is loading delays a request for this long at a time
    return service


def run_server(service: InferenceService, on_ready: Callable[[], None] = lambda: None) -> None:
    """Serve until SIGTERM or SIGINT.

    A single process listens while it loads, so that it passes liveness checks. A worker listens only once it has
    loaded, or it would take connections from the workers that are ready.
    """
    settings, server = service.settings, ModelServer(service)
    is_worker = settings.workers > 1

    def load_and_maintain() -> None:
        server.load_models()
        if is_worker and not service.is_stopping:
            server.listen()
        if not is_worker and service.is_ready:
            names = {status.name for status in service.list_model_statuses() if status.state == "READY"}
            log.info("ready", extra=log_fields(models=sorted(names)))
        on_ready()
        server.run_maintenance()

    with catch_shutdown_signals() as shutdown, ThreadPoolExecutor(1, "maintenance") as executor:
        service.repository.discover_models()
        if not is_worker:
            server.listen()
            ports = {"grpc_port": server.grpc_port, "http_port": server.http_port}
            log.info("listening", extra=log_fields(host=settings.host, **ports, threads=service.cpu_slot_count))
        maintenance = executor.submit(load_and_maintain)
        maintenance.add_done_callback(lambda _: shutdown.set())
        shutdown.wait()
        log.info("stopping")
        server.stop()
    service.repository.close()
    maintenance.result()
