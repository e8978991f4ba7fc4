"""An LRU cache of prepared contexts."""

import threading
from collections import OrderedDict
from collections.abc import Callable, Hashable
from concurrent.futures import Future
from typing import Generic, Protocol, TypeVar


class Releasable(Protocol):
    def release(self) -> None: ...


Cached = TypeVar("Cached", bound=Releasable)


class ContextCache(Generic[Cached]):
    """Preparing holds no lock, so a miss delays only the threads that wait for the same key."""

    def __init__(self, capacity: int, count_result: Callable[[str], None] = lambda result: None) -> None:
        self._capacity, self._count_result = capacity, count_result
        self._entries: OrderedDict[Hashable, Cached] = OrderedDict()
        self._preparing: dict[Hashable, Future[Cached]] = {}
        self._lock = threading.Lock()

    def get(
        self, key: Hashable, prepare: Callable[[], Cached], is_current: Callable[[Cached], bool] = lambda entry: True
    ) -> Cached:
        while True:
            with self._lock:
                entry = self._entries.get(key)
                if entry is not None:
                    self._entries.move_to_end(key)
                elif (future := self._preparing.get(key)) is None:
                    self._preparing[key] = Future()
                    break
            if entry is None and future is not None:
                entry = future.result()
            if entry is not None and is_current(entry):
                self._count_result("hit")
                return entry
            with self._lock:
                if entry is not None and self._entries.get(key) is entry:
                    self._entries.pop(key).release()
        self._count_result("miss")
        return self._prepare_entry(key, prepare)

    def clear(self) -> None:
        with self._lock:
            self._evict_to_size(0)

    def close(self) -> None:
        """Clear the cache permanently. Entries that are being prepared are not kept either."""
        self._capacity = 0
        self.clear()

    def _prepare_entry(self, key: Hashable, prepare: Callable[[], Cached]) -> Cached:
        try:
            entry = prepare()
        except BaseException as error:
            with self._lock:
                self._preparing.pop(key).set_exception(error)
            raise
        with self._lock:
            self._preparing.pop(key).set_result(entry)
            self._entries[key] = entry
            self._evict_to_size(self._capacity)
        return entry

    def _evict_to_size(self, size: int) -> None:
        while len(self._entries) > size:
            self._entries.popitem(last=False)[1].release()
