"""A thread for every request in flight, with only a few of them executing Python at a time.

Each request waits and runs on its own thread. But threads that contend for the GIL across cores lose time passing
it to each other: on two cores, 8 or 32 gRPC clients of a small model get 10% fewer responses without the limit.
"""

import threading
import time
from collections import deque
from collections.abc import Callable
from concurrent.futures import Executor, Future
from queue import Empty, SimpleQueue
from typing import Any, TypeAlias

_MAX_ACTIVE_THREAD_COUNT = 3
_SPARE_THREAD_COUNT = 64  # for requests that are being read or rejected, or are members of a batch

_Task: TypeAlias = tuple[Callable[..., None], tuple[Any, ...]]
_TaskQueue: TypeAlias = SimpleQueue[_Task]  # each thread has one, which also identifies it


class RequestThreadPool(Executor):
    def __init__(
        self, max_admitted_count: int, name: str, *, max_active_seconds: float = 0.002, idle_timeout_seconds: float = 60
    ) -> None:
        """A thread whose task has lasted `max_active_seconds` is assumed to be blocked, as by a slow upload.

        With 0, the number of active threads is not limited.
        """
        self._unstarted_thread_count, self._name = max_admitted_count + _SPARE_THREAD_COUNT, name
        self._max_active_seconds, self._idle_timeout_seconds = max_active_seconds, idle_timeout_seconds
        self._lock = threading.Lock()
        self._backlog: deque[_Task] = deque()
        self._idle_threads: list[_TaskQueue] = []  # last in, first out, while its stack and caches are warm
        self._active_threads: dict[_TaskQueue, float] = {}  # when each got its task, oldest first
        self._local = threading.local()
        self._has_backlog = threading.Event()
        threading.Thread(target=self._monitor_backlog, name=f"{name}-monitor", daemon=True).start()

    def submit(self, function: Callable[..., Any], /, *arguments: Any) -> Future[Any]:  # type: ignore[override]
        future: Future[Any] = Future()
        self.start_task(_run_for_future, future, function, arguments)
        return future

    def start_task(self, function: Callable[..., None], *arguments: Any) -> None:
        """For a function that neither returns nor raises anything, which saves the cost of a future."""
        with self._lock:
            self._backlog.append((function, arguments))
            self._assign_tasks()
            if self._backlog and not self._has_backlog.is_set():
                self._has_backlog.set()

    def mark_thread_blocked(self) -> None:
        """The calling thread is about to wait, or to work without the GIL, so another task may start."""
        with self._lock:
            self._active_threads.pop(self._local.tasks, None)
            self._assign_tasks()

    def _assign_tasks(self) -> None:
        while self._backlog and (self._idle_threads or self._unstarted_thread_count):
            now = time.monotonic()
            if len(self._active_threads) >= _MAX_ACTIVE_THREAD_COUNT:
                oldest = next(iter(self._active_threads))
                if self._active_threads[oldest] > now - self._max_active_seconds:
                    return
                del self._active_threads[oldest]
            tasks = self._idle_threads.pop() if self._idle_threads else self._start_thread()
            self._active_threads[tasks] = now
            tasks.put(self._backlog.popleft())

    def _start_thread(self) -> _TaskQueue:
        tasks: _TaskQueue = SimpleQueue()
        threading.Thread(target=self._run_tasks, args=(tasks,), name=self._name, daemon=True).start()
        self._unstarted_thread_count -= 1
        return tasks

    def _run_tasks(self, tasks: _TaskQueue) -> None:
        self._local.tasks = tasks
        while True:
            try:
                _run_task(*tasks.get(timeout=self._idle_timeout_seconds))
            except Empty:
                with self._lock:
                    if tasks in self._idle_threads:
                        self._idle_threads.remove(tasks)
                        self._unstarted_thread_count += 1
                        return
            else:
                with self._lock:
                    self._active_threads.pop(tasks, None)
                    self._idle_threads.append(tasks)
                    self._assign_tasks()

    def _monitor_backlog(self) -> None:
        while self._has_backlog.wait():
            time.sleep(self._max_active_seconds)
            with self._lock:
                self._assign_tasks()
                if not self._backlog:
                    self._has_backlog.clear()


def _run_task(function: Callable[..., None], arguments: tuple[Any, ...]) -> None:
    """A separate frame, so that an idle thread holds no reference to its last request."""
    function(*arguments)


def _run_for_future(future: Future[Any], function: Callable[..., Any], arguments: tuple[Any, ...]) -> None:
    if future.set_running_or_notify_cancel():
        try:
            future.set_result(function(*arguments))
        except BaseException as error:
            future.set_exception(error)
