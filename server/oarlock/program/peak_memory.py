"""The peak memory of a sequence of operations, if each value is freed after its last reader."""

from collections.abc import Mapping, Sequence
from typing import TypeAlias

BytesByName: TypeAlias = Mapping[str, int]


def compute_peak_bytes(operations: Sequence[tuple[BytesByName, BytesByName]], kept: Mapping[str, int] = {}) -> int:
    """Each operation is its inputs and its outputs. The `kept` values stay alive after the last one."""
    live = dict(kept)
    total = peak = sum(live.values())
    for inputs, outputs in reversed(operations):
        total -= sum(live.pop(name, 0) for name in outputs)
        for name, nbytes in inputs.items():
            if name not in live:
                live[name] = nbytes
                total += nbytes
        peak = max(peak, total + sum(outputs.values()))
    return peak
