"""Index operands that cannot be out of range when a kernel reads them.

On a GPU, an out-of-range index is a device-side assert, which invalidates the process's whole CUDA context.
"""

from dataclasses import dataclass

import torch

from oarlock.program import Array


@dataclass(slots=True)
class Indexes:
    tensor: torch.Tensor
    error_flags: list[torch.Tensor]  # the run's; it fails at its end if any of them is true
    host_copy: Array | None = None  # if there is one, the range is checked without the device

    @classmethod
    def from_host(cls, tensor: torch.Tensor, device: torch.device | str) -> "Indexes":
        return cls(tensor.to(device, torch.int64, non_blocking=True), [], tensor.numpy())

    def select_column(self, column: int) -> "Indexes":
        host_copy = None if self.host_copy is None else self.host_copy[..., column]
        return Indexes(self.tensor[..., column], self.error_flags, host_copy)

    def normalise(self, size: int) -> torch.Tensor:
        """int64 indexes in [0, size). Negative ones count from the end."""
        indexes = self.tensor.long()
        if not indexes.numel():
            return indexes
        if self.host_copy is not None or not size:
            minimum, maximum = (0, 0) if self.host_copy is None else (self.host_copy.min(), self.host_copy.max())
            if minimum < -size or maximum >= size:
                raise IndexError(f"an index is outside the range [{-size}, {size})")
            return indexes.remainder(size) if minimum < 0 else indexes
        self.error_flags.append((indexes.clamp(-size, size - 1) != indexes).any())
        return indexes.remainder(size)
