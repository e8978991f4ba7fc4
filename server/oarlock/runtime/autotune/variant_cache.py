"""Compiles one model's autotuned variants in the background, and bounds their memory on each device."""

import logging
import threading
from collections import Counter
from collections.abc import Callable, Iterable, Mapping
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import dataclass

from oarlock.engines import EngineError
from oarlock.program import Device
from oarlock_client.errors import OarlockError

log = logging.getLogger("oarlock.runtime")


@dataclass(eq=False, slots=True)
class CacheEntry:
    """Accounts for variants that a selector holds. Runs read the selector's own tables, without a lock."""

    device: Device
    nbytes: int
    last_used: float
    on_evict: Callable[[], object]


class VariantCache:
    def __init__(self, capacities: Mapping[Device, int]) -> None:
        self.is_paused = False
        self.used_bytes: Counter[Device] = Counter()
        self._capacities = capacities
        self._entries: set[CacheEntry] = set()
        self._lock = threading.Lock()
        self._compile_thread = ThreadPoolExecutor(1, "oarlock-compile")
        self._job: Future[None] | None = None
        self._is_closed = False

    @property
    def is_compiling(self) -> bool:
        return self._job is not None and not self._job.done()

    def submit_job(self, job: Callable[[], None]) -> bool:
        """Returns False while another job runs. The caller then submits again after a later run."""
        with self._lock:
            if self._is_closed or self.is_paused or self.is_compiling:
                return False
            self._job = self._compile_thread.submit(run_compile_job, job)
            return True

    def wait_for_job(self) -> None:
        if self._job is not None:
            self._job.result()

    def free_space(self, device: Device, nbytes: int, unused_since: float) -> bool:
        """Evict least recently used entries until `nbytes` fit, or return False and evict nothing.

        Only entries that have been idle since their replacement was first needed can go, so the cache cannot thrash.
        """
        with self._lock:
            idle = [entry for entry in self._entries if entry.device == device and entry.last_used < unused_since]
            idle.sort(key=lambda entry: entry.last_used, reverse=True)
            max_used_bytes = self._capacities[device] - nbytes
            if self._is_closed or self.used_bytes[device] - sum(entry.nbytes for entry in idle) > max_used_bytes:
                return False
            while self.used_bytes[device] > max_used_bytes:
                self._evict_entry(idle.pop())
            return True

    def add_entry(self, entry: CacheEntry) -> None:
        with self._lock:
            self._entries.add(entry)
            self.used_bytes[entry.device] += entry.nbytes

    def resize_entry(self, entry: CacheEntry, nbytes: int) -> None:
        with self._lock:
            if entry in self._entries:
                self.used_bytes[entry.device] += nbytes - entry.nbytes
                entry.nbytes = nbytes

    def evict_entries(self, entries: Iterable[CacheEntry]) -> None:
        with self._lock:
            for entry in self._entries.intersection(entries):
                self._evict_entry(entry)

    def close(self) -> None:
        with self._lock:
            self._is_closed = True
        self._compile_thread.shutdown()
        self.evict_entries(self._entries)

    def _evict_entry(self, entry: CacheEntry) -> None:
        self._entries.remove(entry)
        self.used_bytes[entry.device] -= entry.nbytes
        entry.on_evict()


def run_compile_job(job: Callable[[], None]) -> None:
    try:
        job()
    except (EngineError, OarlockError) as error:
        log.warning("an autotuned variant failed to compile, so the fallback variant keeps serving: %s", error)
