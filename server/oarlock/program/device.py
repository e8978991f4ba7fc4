"""Where a value's memory is."""

import re
from typing import NamedTuple

from oarlock_client.errors import InvalidArgumentError

_GPU_NAME = re.compile(r"(?:cuda|gpu)(?::([0-9]{1,4}))?")


class Device(NamedTuple):
    kind: str
    ordinal: int | None = None  # None for the CPU, and for a GPU whose index was not given

    @classmethod
    def parse(cls, name: str) -> "Device":
        """`name` is "cpu", "cuda" or "cuda:N". Paddle's "gpu" means the same as "cuda"."""
        normalized = str(name).strip().lower()
        if normalized == "cpu":
            return HOST
        if match := _GPU_NAME.fullmatch(normalized):
            return cls("cuda", None if match[1] is None else int(match[1]))
        raise InvalidArgumentError(f"device must be 'cpu', 'cuda' or 'cuda:N' (or 'gpu:N'), got {name!r:.80}")

    def __str__(self) -> str:
        return self.kind if self.ordinal is None else f"{self.kind}:{self.ordinal}"


HOST = Device("cpu")
