"""Turns SIGTERM and SIGINT into an event that the main thread waits for."""

import os
import signal
import socket
from collections.abc import Iterator
from contextlib import contextmanager, suppress


class ShutdownEvent:
    """A signal sets it, whichever thread the system delivers the signal to."""

    def __init__(self) -> None:
        self._reader, self._writer = socket.socketpair()
        self._writer.setblocking(False)
        signal.set_wakeup_fd(self._writer.fileno())

    def set(self) -> None:
        with suppress(BlockingIOError):
            self._writer.send(b"\0")

    def wait(self) -> None:
        self._reader.recv(1, socket.MSG_PEEK)

    def fileno(self) -> int:
        return self._reader.fileno()


@contextmanager
def catch_shutdown_signals() -> Iterator[ShutdownEvent]:
    """SIGTERM and SIGINT request a graceful shutdown. A second SIGINT exits immediately."""

    def handle_interrupt(*_: object) -> None:
        signal.signal(signal.SIGINT, lambda *_: os._exit(128 + signal.SIGINT))

    shutdown = ShutdownEvent()
    signal.signal(signal.SIGTERM, lambda *_: None)
    signal.signal(signal.SIGINT, handle_interrupt)
    try:
        yield shutdown
    finally:
        signal.set_wakeup_fd(-1)
