"""CUDA streams, and copies through pinned staging buffers."""

import threading
import weakref
from collections.abc import Iterator
from contextlib import contextmanager

import numpy as np
import torch

from oarlock.engines.base import DeviceMemory
from oarlock.engines.pytorch.backend import Backend, Stream
from oarlock.engines.pytorch.tensors import TORCH_DTYPES, convert_errors, view_as_array
from oarlock.program import Array, Device
from oarlock_client.errors import InvalidArgumentError

# PyTorch's allocator never returns pinned memory to the system, so both of its uses are bounded.
_MAX_STAGING_BYTES = 64 << 20  # a larger tensor is copied through pageable memory
_MAX_PINNED_OUTPUT_BYTES = 256 << 20  # held by callers; beyond this, an output is copied out of its staging buffer
_MIN_PINNED_OUTPUT_BYTES = 256 << 10  # so is a smaller one, for which the copy costs microseconds


class CudaStream(Stream):
    def __init__(self, device: torch.device) -> None:
        super().__init__()
        self.cuda_stream = torch.cuda.Stream(device)
        self.call_on_thread(self.synchronize)  # binds the CUDA context to the thread, which cuBLAS expects

    @contextmanager
    def make_current(self) -> Iterator[None]:
        """On leaving, torch.cuda.stream would select the thread's previous device, and create a context on it."""
        with torch.cuda.device(self.cuda_stream.device_index):
            previous_stream = torch.cuda.current_stream()
            torch.cuda.set_stream(self.cuda_stream)
            try:
                yield
            finally:
                torch.cuda.set_stream(previous_stream)

    def synchronize(self) -> None:
        self.cuda_stream.synchronize()


class CudaBackend(Backend):
    def __init__(self, device: Device) -> None:
        super().__init__()
        _check_device(device)
        self.device = torch.device("cuda", device.ordinal)
        self.capture_lock = threading.Lock()  # the allocator's cache cannot be emptied during a CUDA graph's capture
        self._pinned_output_sizes: dict[int, int] = {}  # by the id of the array that a caller holds
        # TF32 keeps 10 bits of mantissa. These settings apply to the whole process.
        torch.backends.cudnn.allow_tf32 = False
        torch.backends.cuda.matmul.allow_tf32 = False
        try:
            self._total_bytes = torch.cuda.mem_get_info(self.device)[1]  # creates the CUDA context
        except RuntimeError as error:
            raise InvalidArgumentError(f"device {device} cannot be initialised: {error}") from None

    def create_stream(self) -> Stream:
        return CudaStream(self.device)

    def copy_to_device(self, array: Array) -> torch.Tensor:
        """Asynchronous. The allocator reuses the staging buffer only after the copy has completed."""
        if array.nbytes > _MAX_STAGING_BYTES:
            return super().copy_to_device(array)
        with convert_errors():
            staging = torch.empty(array.shape, dtype=TORCH_DTYPES[array.dtype], device="cpu", pin_memory=True)
            np.copyto(view_as_array(staging), array)
            return staging.to(self.device, non_blocking=True)

    def copy_to_host(self, tensor: torch.Tensor) -> Array:
        if tensor.nbytes > _MAX_STAGING_BYTES:
            return super().copy_to_host(tensor)
        with convert_errors():
            staging = torch.empty(tensor.shape, dtype=tensor.dtype, device="cpu", pin_memory=True)
            array = view_as_array(staging.copy_(tensor))
        sizes = self._pinned_output_sizes
        if array.nbytes < _MIN_PINNED_OUTPUT_BYTES or sum(list(sizes.values())) > _MAX_PINNED_OUTPUT_BYTES:
            return array.copy()
        sizes[id(array)] = array.nbytes
        weakref.finalize(array, sizes.pop, id(array), None)
        return array

    def synchronize_current_stream(self) -> None:
        torch.cuda.current_stream(self.device).synchronize()

    def set_thread_count(self, thread_count: int) -> None:
        """The host computes only shapes, so PyTorch's thread pool stays as the process set it."""

    def release_memory(self) -> None:
        if self.capture_lock.acquire(blocking=False):
            try:
                with torch.cuda.device(self.device):
                    torch.cuda.empty_cache()
            finally:
                self.capture_lock.release()

    def get_memory_usage(self) -> DeviceMemory:
        allocated, reserved = torch.cuda.memory_allocated(self.device), torch.cuda.memory_reserved(self.device)
        return DeviceMemory(allocated, reserved, self._total_bytes)


def _check_device(device: Device) -> None:
    if not torch.backends.cuda.is_built():
        raise InvalidArgumentError(
            f"device {device} needs a CUDA build of PyTorch, but the installed one is {torch.__version__}"
        )
    device_count = torch.cuda.device_count()
    if not device_count:
        raise InvalidArgumentError(
            f"device {device} is not available: PyTorch finds no GPU; check the NVIDIA driver and CUDA_VISIBLE_DEVICES"
        )
    if (device.ordinal or 0) >= device_count:
        raise InvalidArgumentError(
            f"device {device} does not exist: this process sees {device_count} GPU(s), so the last is "
            f"cuda:{device_count - 1}"
        )
