"""Reference counts that keep a servable open while requests use it."""

import threading
from typing import Self

from oarlock.serving.scheduler.state import ModelQueue
from oarlock.serving.servables import Servable


class ModelHandle:
    """One loaded servable and its queue. After `try_acquire` succeeds, a `with` block releases the reference."""

    def __init__(self, version: str, servable: Servable, queue: ModelQueue) -> None:
        self.version, self.servable, self.queue = version, servable, queue
        self.reference_count = 0
        self._lock = threading.Lock()
        self._is_retired = False
        self._released = threading.Event()

    def try_acquire(self) -> bool:
        with self._lock:
            if self._is_retired:
                return False
            self.reference_count += 1
            return True

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        with self._lock:
            self.reference_count -= 1
            if self._is_retired and not self.reference_count:
                self._released.set()

    def retire(self) -> None:
        """Fail every later `try_acquire`."""
        with self._lock:
            self._is_retired = True
            if not self.reference_count:
                self._released.set()

    def wait_until_released(self, timeout_seconds: float | None = None) -> bool:
        """For a retired handle. Returns whether its last reference has been released."""
        return self._released.wait(timeout_seconds)
