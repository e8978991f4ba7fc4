"""Distributes the text lines of one page over the cores."""

import itertools
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor, wait
from typing import TypeVar

T = TypeVar("T")
R = TypeVar("R")


class ParallelMapper:
    """The calling thread always processes items, and pool threads join when idle, so no call waits for another."""

    def __init__(self, thread_count: int) -> None:
        self._pool_size = thread_count - 1
        self._pool = ThreadPoolExecutor(max(self._pool_size, 1), "oarlock-lines")

    def map(self, function: Callable[[T], R], items: Sequence[T]) -> list[R]:
        results: dict[int, R] = {}
        errors: list[BaseException] = []
        indexes = itertools.count()

        def process_items() -> None:
            try:
                while not errors and (index := next(indexes)) < len(items):
                    results[index] = function(items[index])
            except BaseException as error:
                errors.append(error)

        futures = [self._pool.submit(process_items) for _ in range(min(self._pool_size, len(items) - 1))]
        process_items()
        wait([future for future in futures if not future.cancel()])
        if errors:
            try:
                raise errors[0]
            finally:
                errors.clear()  # a reference cycle through the traceback would keep the page in memory
        return [results[index] for index in range(len(items))]

    def close(self) -> None:
        self._pool.shutdown()
