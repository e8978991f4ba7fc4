"""Runs several worker processes on one pair of ports, among which the kernel distributes connections.

The supervisor serves no requests and uses no device. It replaces workers that die, and broadcasts the commands that
any one of them receives: metrics, statistics, load and unload. Each worker polls the model files itself.
"""

import logging
import multiprocessing
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from multiprocessing.connection import wait
from multiprocessing.process import BaseProcess
from typing import Any, NamedTuple

from oarlock.process.ipc import SUPERVISOR_ID, IpcChannel
from oarlock.process.signals import catch_shutdown_signals
from oarlock.process.sockets import bind_socket
from oarlock.process.worker import run_worker
from oarlock.serving.logs import log_fields
from oarlock.serving.metrics.aggregation import WorkerMetricsAggregator, combine_totals
from oarlock.serving.settings import Settings
from oarlock_client.errors import InvalidArgumentError, OarlockError, UnavailableError

log = logging.getLogger(__name__)

_MAX_RESTART_DELAY_SECONDS = 30.0
_KILL_DELAY_SECONDS = 5.0  # after shutdown_seconds


class _Worker(NamedTuple):
    process: BaseProcess
    worker_index: int


class Supervisor:
    def __init__(self, settings: Settings) -> None:
        if sys.platform != "linux":
            raise InvalidArgumentError(f"workers is {settings.workers}, but more than one worker requires Linux")
        ports = {"grpc_port": settings.grpc_port, "http_port": settings.http_port}
        # Bind once without SO_REUSEPORT, or a port that another server holds would be shared with it silently.
        for port in ports.values():
            bind_socket(settings.host, port).close()
        self._reserved_sockets = {key: bind_socket(settings.host, port, reuse_port=True) for key, port in ports.items()}
        self._ports = {key: reserved.getsockname()[1] for key, reserved in self._reserved_sockets.items()}
        self._settings = settings.model_copy(update=self._ports)
        self._channel = IpcChannel.create()
        self._workers: dict[int, _Worker] = {}  # by id; replaced and never changed, so command threads need no lock
        self._next_worker_id = 0
        self._ready_worker_ids: set[int] = set()  # includes those that have since died
        self._failure_reason = "see its log"
        self._unloaded_names: set[str] = set()
        self._control_lock, self._metrics_lock = threading.Lock(), threading.Lock()
        self._aggregator = WorkerMetricsAggregator()

    def run(self) -> None:
        """Until SIGTERM or SIGINT, or until a worker fails before any has been ready."""
        self._channel.serve_commands(SUPERVISOR_ID, self._handle_command)
        with catch_shutdown_signals() as shutdown:
            extra = log_fields(host=self._settings.host, **self._ports, workers=self._settings.workers)
            log.info("listening", extra=extra)
            restart_delay_seconds = 0.0
            try:
                while not wait([shutdown], restart_delay_seconds):  # type: ignore[list-item]
                    self._start_missing_workers()
                    sentinels = [worker.process.sentinel for worker in self._workers.values()]
                    if shutdown not in wait([shutdown, *sentinels]):  # type: ignore[list-item]
                        restart_delay_seconds = self._reap_workers(restart_delay_seconds)
            finally:
                self._stop_workers()

    def _start_missing_workers(self) -> None:
        used_indices = {worker.worker_index for worker in self._workers.values()}
        for worker_index in sorted(set(range(self._settings.workers)) - used_indices):
            worker_id, self._next_worker_id = self._next_worker_id, self._next_worker_id + 1
            arguments = (self._settings, self._channel, worker_id, worker_index)
            process = multiprocessing.get_context("spawn").Process(target=run_worker, args=arguments)
            process.start()
            self._workers = self._workers | {worker_id: _Worker(process, worker_index)}

    def _reap_workers(self, delay_seconds: float) -> float:
        """Remove the dead workers, and return the delay before they are replaced."""
        for worker_id, (process, _) in self._workers.items():
            if wait([process.sentinel], 0):
                process.join()
                self._workers = {other_id: other for other_id, other in self._workers.items() if other_id != worker_id}
                if not self._ready_worker_ids:
                    raise UnavailableError(f"a worker could not start: {self._failure_reason}")
                extra = log_fields(worker=worker_id, pid=process.pid, exit_code=process.exitcode)
                log.error("a worker died", extra=extra)
                was_ready = worker_id in self._ready_worker_ids
                delay_seconds = 0.0 if was_ready else min(2 * delay_seconds + 1, _MAX_RESTART_DELAY_SECONDS)
        return delay_seconds

    def _stop_workers(self) -> None:
        deadline = time.monotonic() + self._settings.shutdown_seconds + _KILL_DELAY_SECONDS
        for process, _ in self._workers.values():
            process.terminate()
        for process, _ in self._workers.values():
            process.join(max(0.0, deadline - time.monotonic()))
            process.kill()

    def _handle_command(self, command: str, argument: Any = "") -> Any:
        if command == "list_unloaded":
            return self._unloaded_names
        if command == "metrics":
            with self._metrics_lock:
                return self._aggregator.combine_samples(self._broadcast_command(command), self._workers.keys())
        if command == "totals":
            return combine_totals(self._broadcast_command(command).values())
        if command == "worker_ready":
            self._mark_worker_ready(argument)
        elif command == "worker_failed":
            self._failure_reason = argument
        else:
            self._broadcast_model_command(command, argument)
        return None

    def _mark_worker_ready(self, worker_id: int) -> None:
        self._ready_worker_ids.add(worker_id)
        if len(self._ready_worker_ids) == self._settings.workers:
            log.info("ready")
        elif len(self._ready_worker_ids) > self._settings.workers:
            log.info("a worker was replaced", extra=log_fields(worker=worker_id))

    def _broadcast_model_command(self, command: str, name: str) -> None:
        with self._control_lock:
            # Recorded first, so that a worker that starts meanwhile gets either the record or the broadcast.
            names = self._unloaded_names
            self._unloaded_names = names | {name} if command == "unload" else names - {name}
            try:
                self._broadcast_command(command, name)
            except OarlockError:
                self._unloaded_names = names - {name}
                raise

    def _broadcast_command(self, *arguments: str) -> dict[int, Any]:
        """The results of the workers that are up, by id."""
        send_command = self._channel.send_command
        with ThreadPoolExecutor(self._settings.workers) as executor:
            futures = {worker_id: executor.submit(send_command, worker_id, *arguments) for worker_id in self._workers}
        return {
            worker_id: future.result()
            for worker_id, future in futures.items()
            if not isinstance(future.exception(), UnavailableError)
        }
