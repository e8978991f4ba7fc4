"""The main function of a worker process."""

import logging
import multiprocessing
import os
import signal
import sys
import threading
from contextlib import suppress
from functools import partial

from oarlock.process.ipc import SUPERVISOR_ID, IpcChannel
from oarlock.process.lifecycle import create_service, run_server
from oarlock.serving.logs import configure_logs, log_fields
from oarlock.serving.settings import Settings
from oarlock_client.errors import OarlockError, UnavailableError

log = logging.getLogger(__name__)


def run_worker(settings: Settings, channel: IpcChannel, worker_id: int, worker_index: int) -> None:
    """`worker_id` is never reused. `worker_index` selects the GPU, and a replacement inherits it."""
    configure_logs(settings, worker=worker_id)
    threading.Thread(target=_exit_with_supervisor, daemon=True).start()
    call_supervisor = partial(channel.send_command, SUPERVISOR_ID)
    try:
        service = create_service(settings, worker_index)
        service.broadcast_command = call_supervisor
        channel.serve_commands(worker_id, service.handle_command)
        service.repository.mark_unloaded(call_supervisor("list_unloaded"))
        run_server(service, on_ready=lambda: call_supervisor("worker_ready", worker_id))
    except OarlockError as error:
        log.error("the worker failed", extra=log_fields(reason=str(error)))
        with suppress(UnavailableError):
            call_supervisor("worker_failed", str(error))
        sys.exit(1)


def _exit_with_supervisor() -> None:
    if parent := multiprocessing.parent_process():
        parent.join()
    os.kill(os.getpid(), signal.SIGTERM)
