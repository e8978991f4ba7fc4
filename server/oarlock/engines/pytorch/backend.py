"""Streams, copies and weights for PyTorch on the CPU. `cuda_backend.py` overrides what differs on a GPU."""

import os
import threading
import weakref
from collections.abc import Callable, Hashable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import AbstractContextManager, contextmanager, nullcontext
from dataclasses import dataclass
from typing import Any, TypeVar

import torch

from oarlock.engines.base import DeviceMemory
from oarlock.engines.pytorch.tensors import convert_errors, copy_to_tensor, view_as_array
from oarlock.program import Array

Result = TypeVar("Result")


class Stream:
    """An ordered queue of device work, used by one run at a time.

    It has a thread of its own, because PyTorch keeps cuDNN's plans and handles for each thread, and a server has
    hundreds of request threads.
    """

    def __init__(self) -> None:
        self.retained: list[object] = []  # what queued work reads, and so must outlive it
        self._thread = ThreadPoolExecutor(1, "oarlock-stream")

    def call_on_thread(self, function: Callable[..., Result], *arguments: Any) -> Result:
        def call_function() -> Result:
            with self.make_current():
                return function(*arguments)

        return self._thread.submit(call_function).result()

    def make_current(self) -> AbstractContextManager[object]:
        return nullcontext()

    def synchronize(self) -> None:
        """Wait for the queued work."""


@dataclass(eq=False)
class SharedWeight:
    array: Array  # keeps the address that identifies it from being reused
    tensor: torch.Tensor


class Backend:
    def __init__(self) -> None:
        self.device = torch.device("cpu")
        self._idle_streams: list[Stream] = []
        self._thread_state = threading.local()
        self._weights: weakref.WeakValueDictionary[Hashable, SharedWeight] = weakref.WeakValueDictionary()
        os.register_at_fork(after_in_child=self._idle_streams.clear)  # their threads do not survive

    @property
    def current_stream(self) -> Stream:
        return self._thread_state.stream

    @contextmanager
    def use_stream(self) -> Iterator[None]:
        """The most recently used stream goes first, since its thread's caches are warm."""
        try:
            stream = self._idle_streams.pop()
        except IndexError:
            stream = self.create_stream()
        outer_stream, self._thread_state.stream = getattr(self._thread_state, "stream", None), stream
        try:
            with stream.make_current():
                yield
        finally:
            self._thread_state.stream = outer_stream
            stream.synchronize()
            stream.retained.clear()
            self._idle_streams.append(stream)

    def get_weight(self, array: Array) -> tuple[SharedWeight, bool]:
        """The device copy that all graphs with this array share, and whether this call made it."""
        key = array.__array_interface__["data"][0], array.shape, array.strides, array.dtype
        if (weight := self._weights.get(key)) is not None:
            return weight, False
        weight = self._weights[key] = SharedWeight(array, copy_to_tensor(array).to(self.device))
        return weight, True

    def create_stream(self) -> Stream:
        return Stream()

    def copy_to_device(self, array: Array) -> torch.Tensor:
        with convert_errors():
            return copy_to_tensor(array).to(self.device)

    def copy_to_host(self, tensor: torch.Tensor) -> Array:
        with convert_errors():
            return view_as_array(tensor.to("cpu", copy=True, memory_format=torch.contiguous_format))

    def synchronize_current_stream(self) -> None:
        pass

    def set_thread_count(self, thread_count: int) -> None:
        if torch.get_num_threads() != thread_count:
            torch.set_num_threads(thread_count)

    def release_memory(self) -> None:
        pass

    def get_memory_usage(self) -> DeviceMemory | None:
        return None
