"""Captures a function's kernel launches once, and replays them with a single launch."""

import contextlib
import functools
import itertools
import threading
import weakref
from collections.abc import Callable, Sequence
from typing import Any

import torch

from oarlock.engines.pytorch.cuda_backend import CudaBackend

_CAPTURE_STREAM_COUNT = 8
_CAPTURE_PRIORITY = -1  # PyTorch hands out each priority's 32 streams in turn, so this keeps them apart from runs'


class _CaptureStream:
    """Graphs captured on one stream share its cuBLAS workspace, so their replays are serialised."""

    def __init__(self, device: torch.device) -> None:
        self.stream = torch.cuda.Stream(device, _CAPTURE_PRIORITY)
        self.replay_lock = threading.Lock()
        self.replay_done = torch.cuda.Event()
        with torch.cuda.stream(self.stream):  # allocate the workspace now, outside any graph's memory pool
            matrix = torch.zeros(16, 16, device=device)
            torch.addmm(matrix[0], matrix, matrix @ matrix)
        self.stream.synchronize()


class _Capturer:
    """Captures on one thread, whose cuBLAS handle and cuDNN plans every capture then reuses."""

    def __init__(self, backend: CudaBackend) -> None:
        self.warmup_stream = backend.create_stream()
        self.has_unused_pools = (
            threading.Event()
        )  # a destroyed graph's memory stays reserved until the cache is emptied
        self._get_stream = functools.cache(lambda index: _CaptureStream(backend.device))
        self._indexes = itertools.cycle(range(_CAPTURE_STREAM_COUNT))

    def get_next_stream(self) -> _CaptureStream:
        return self._get_stream(next(self._indexes))


_get_capturer = functools.cache(_Capturer)


class CapturedFunction:
    """`function` must launch the same kernels for any inputs of `input_types`, and must not wait for the device."""

    def __init__(
        self,
        function: Callable[[Sequence[torch.Tensor]], list[torch.Tensor]],
        input_types: Sequence[tuple[torch.dtype, Any]],
        backend: CudaBackend,
    ) -> None:
        with backend.capture_lock:
            capturer = _get_capturer(backend)
            capturer.warmup_stream.call_on_thread(self._capture, function, input_types, backend.device, capturer)
        weakref.finalize(self, capturer.has_unused_pools.set)
        pool = tuple(self._graph.pool())
        segments = [segment for segment in torch.cuda.memory_snapshot() if tuple(segment["segment_pool_id"]) == pool]
        self.nbytes = sum(segment["total_size"] for segment in segments) + sum(t.nbytes for t in self._inputs)

    def replay(self, inputs: Sequence[torch.Tensor]) -> list[torch.Tensor]:
        """Queued on the current stream. The results are copies, since the next replay overwrites the graph's own."""
        capture_stream = self._capture_stream
        stream = torch.cuda.current_stream(capture_stream.stream.device)
        with capture_stream.replay_lock:
            stream.wait_event(capture_stream.replay_done)
            try:
                for buffer, tensor in zip(self._inputs, inputs, strict=True):
                    buffer.copy_(tensor)
                self._graph.replay()
                return [output.clone() for output in self._outputs]
            finally:
                capture_stream.replay_done.record(stream)

    def _capture(
        self,
        function: Callable[[Sequence[torch.Tensor]], list[torch.Tensor]],
        input_types: Sequence[tuple[torch.dtype, Any]],
        device: torch.device,
        capturer: _Capturer,
    ) -> None:
        if capturer.has_unused_pools.is_set():
            capturer.has_unused_pools.clear()
            torch.cuda.empty_cache()
        self._graph = torch.cuda.CUDAGraph()
        self._inputs = [torch.zeros(shape, dtype=dtype, device=device) for dtype, shape in input_types]
        function(self._inputs)  # cuDNN chooses and loads its kernels, which it cannot do during a capture
        capturer.warmup_stream.synchronize()
        self._capture_stream = capturer.get_next_stream()
        # Not torch.cuda.graph, which synchronises the whole device and empties the cache for every capture.
        with torch.cuda.stream(self._capture_stream.stream):
            self._graph.capture_begin(capture_error_mode="thread_local")
            try:
                self._outputs = function(self._inputs)
            except BaseException:
                with contextlib.suppress(RuntimeError):
                    self._graph.capture_end()
                raise
            self._graph.capture_end()
