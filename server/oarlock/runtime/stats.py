"""Counters of what a model or an executor has done, for metrics."""

import copy
import threading
import weakref
from collections import Counter
from dataclasses import dataclass, field

from oarlock.program import HOST, Device
from oarlock.runtime.autotune.variant_cache import VariantCache
from oarlock.runtime.garbage_collector import GarbageCollector, HostAndDeviceCollector
from oarlock.runtime.interpreter import RunState
from oarlock.runtime.scope import Scope


@dataclass(slots=True)
class DeviceStats:
    gc_freed_bytes: int = 0
    gc_freed_vars: int = 0
    run_peak_bytes: int = 0  # of the latest run
    compile_cache_bytes: int = 0

    def add_run(self, collector: GarbageCollector) -> None:
        self.gc_freed_bytes += collector.freed_bytes
        self.gc_freed_vars += collector.freed_count
        self.run_peak_bytes = collector.peak_bytes


@dataclass
class Snapshot:
    """The first four fields are the sums of those in `devices`."""

    gc_freed_bytes: int = 0
    gc_freed_vars: int = 0
    run_peak_bytes: int = 0
    compile_cache_bytes: int = 0
    scopes_alive: int = 0
    scopes_dropped: int = 0
    context_cache: dict[str, int] = field(default_factory=lambda: {"hit": 0, "miss": 0})
    transforms: Counter[str] = field(default_factory=lambda: Counter(layout=0, dtype=0, device=0))
    engine_runs: dict[str, int] = field(default_factory=dict)  # region runs, by the engine that computed the outputs
    devices: dict[str, DeviceStats] = field(default_factory=dict)


class Stats:
    def __init__(self, variant_cache: VariantCache, device: Device) -> None:
        self._roots: weakref.WeakSet[Scope] = weakref.WeakSet()
        self._variant_cache, self._device = variant_cache, device
        self._lock = threading.Lock()
        self.reset()

    def track_root(self, root: Scope) -> None:
        """Count this scope's descendants in `scopes_alive`."""
        with self._lock:
            self._roots.add(root)

    def add_run(self, state: RunState) -> None:
        with self._lock:
            totals, gc = self._totals, state.gc
            totals.scopes_dropped += state.dropped_scope_count
            totals.context_cache["hit"] += state.uses_default_context
            for name, count in state.engine_runs.items():
                totals.engine_runs[name] = totals.engine_runs.get(name, 0) + count
            if isinstance(gc, HostAndDeviceCollector):
                self._device_stats.add_run(gc.device)
                totals.transforms["device"] += state.transfer_count
                gc = gc.host
            self._host_stats.add_run(gc)

    def count_context_lookup(self, result: str) -> None:
        with self._lock:
            self._totals.context_cache[result] += 1

    def count_transform(self, kind: str) -> None:
        with self._lock:
            self._totals.transforms[kind] += 1

    def reset(self) -> None:
        devices = {str(device): DeviceStats() for device in (HOST, self._device)}
        with self._lock:
            self._totals = Snapshot(devices=devices)
            self._host_stats, self._device_stats = devices[str(HOST)], devices[str(self._device)]

    def snapshot(self) -> Snapshot:
        with self._lock:
            snapshot = copy.deepcopy(self._totals)
            snapshot.scopes_alive = sum(root.count_descendants() for root in self._roots)
        for device in (HOST, self._device):
            snapshot.devices[str(device)].compile_cache_bytes = self._variant_cache.used_bytes[device]
        for name in DeviceStats.__slots__:
            setattr(snapshot, name, sum(getattr(stats, name) for stats in snapshot.devices.values()))
        return snapshot
