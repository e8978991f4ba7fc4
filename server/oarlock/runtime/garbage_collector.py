"""Frees a run's values after their last reader, and counts their bytes on the host and on the device.

Freeing drops a reference. A device's allocator reuses the block only for later work on the run's own stream, so a
free is ordered after the kernels that still read the value.
"""

from collections.abc import Iterable, Mapping
from typing import Any

from oarlock.program import DeviceTensor
from oarlock.runtime.scope import VariableTable


class GarbageCollector:
    """One run's values in one device's memory.

    Dead values are released once `threshold` bytes have accumulated. Below zero, GC is off.
    """

    __slots__ = ("_garbage", "_garbage_bytes", "freed_bytes", "freed_count", "live_bytes", "peak_bytes", "threshold")

    def __init__(self, threshold: int) -> None:
        self.threshold = threshold
        self._garbage: list[Any] = []
        self.live_bytes = self.peak_bytes = self.freed_bytes = self.freed_count = self._garbage_bytes = 0

    def write_variables(self, variables: VariableTable, results: Iterable[tuple[str, Any]]) -> None:
        live_bytes, replaced_bytes = self.live_bytes, 0
        for name, value in results:
            live_bytes += value.nbytes
            if name in variables:
                replaced_bytes += variables[name].nbytes
            variables[name] = value
        if live_bytes > self.peak_bytes:
            self.peak_bytes = live_bytes
        self.live_bytes = live_bytes - replaced_bytes

    def free_variables(self, variables: VariableTable, dead_names: Iterable[str]) -> None:
        if self.threshold < 0:
            return
        garbage, garbage_bytes = self._garbage, self._garbage_bytes
        for name in dead_names:
            if (value := variables.pop(name, None)) is not None:
                garbage.append(value)
                garbage_bytes += value.nbytes
        if garbage_bytes >= self.threshold:
            self.freed_count += len(garbage)
            self.freed_bytes += garbage_bytes
            self.live_bytes -= garbage_bytes
            garbage_bytes = 0
            garbage.clear()
        self._garbage_bytes = garbage_bytes

    def discount_variables(self, variables: Mapping[str, Any]) -> None:
        """Stop counting the values of a scope that is about to be dropped."""
        for value in variables.values():
            self.live_bytes -= value.nbytes


class HostAndDeviceCollector:
    """The collector of a run on a device. It routes each value to the collector of the memory that holds it."""

    def __init__(self, host: GarbageCollector) -> None:
        self.host, self.device = host, GarbageCollector(host.threshold)

    @property
    def live_bytes(self) -> int:
        return self.host.live_bytes + self.device.live_bytes

    def write_variables(self, variables: VariableTable, results: Iterable[tuple[str, Any]]) -> None:
        for collector, values in self._group_by_memory(results):
            collector.write_variables(variables, values.items())

    def free_variables(self, variables: VariableTable, dead_names: Iterable[str]) -> None:
        for collector, values in self._group_by_memory((name, variables.get(name)) for name in dead_names):
            collector.free_variables(variables, values)

    def discount_variables(self, variables: Mapping[str, Any]) -> None:
        for collector, values in self._group_by_memory(variables.items()):
            collector.discount_variables(values)

    def _group_by_memory(self, items: Iterable[tuple[str, Any]]) -> Iterable[tuple[GarbageCollector, dict[str, Any]]]:
        groups: dict[GarbageCollector, dict[str, Any]] = {}
        for name, value in items:
            groups.setdefault(self.device if type(value) is DeviceTensor else self.host, {})[name] = value
        return groups.items()
