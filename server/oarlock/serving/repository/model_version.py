"""One version of one model, across its reloads."""

import math
from typing import NamedTuple

from oarlock.serving.metrics.model_metrics import ModelMetrics
from oarlock.serving.metrics.runtime_stats import read_runtime_counters
from oarlock.serving.repository.handle import ModelHandle
from oarlock.serving.repository.scanner import FileSnapshot
from oarlock.serving.repository.version_policy import PartialUpdate, VersionState


class ModelStatus(NamedTuple):
    name: str
    version: str
    state: str
    reason: str


class ModelVersion:
    def __init__(self, snapshot: FileSnapshot) -> None:
        self.name, self.version = snapshot.name, str(snapshot.version)
        self.snapshot = snapshot  # of the last load, or of the scan that found the version
        self.attempted_snapshot: FileSnapshot | None = None
        self.served_snapshot: FileSnapshot | None = None
        self.partial_update: PartialUpdate | None = None
        self.load_error = ""
        self.metrics = ModelMetrics()
        self.handle: ModelHandle | None = None  # None unless the version is ready
        self.open_handles: list[ModelHandle] = []  # `handle` and any that is draining; guarded by `metrics.lock`

    @property
    def status(self) -> ModelStatus:
        state = "READY" if self.handle else "UNAVAILABLE" if self.load_error else "LOADING"
        return ModelStatus(self.name, self.version, state, self.load_error)

    @property
    def state(self) -> VersionState:
        retry_at = self.partial_update.expires_at if self.partial_update else math.inf
        return VersionState(self.handle is not None, self.attempted_snapshot, retry_at)

    def replace_handle(self, handle: ModelHandle | None) -> ModelHandle | None:
        """Give new requests `handle`. Returns the previous handle, which is retired and must be closed."""
        with self.metrics.lock:
            previous, self.handle = self.handle, handle
            if handle:
                self.open_handles.append(handle)
        if previous:
            previous.retire()
        return previous

    def close_handle(self, handle: ModelHandle, timeout_seconds: float | None = None) -> None:
        """Close a retired handle's servable when its last request ends. After a timeout it stays open."""
        if handle.wait_until_released(timeout_seconds):
            with self.metrics.lock:
                self.open_handles.remove(handle)
                self.metrics.closed_servable_counters.update(read_runtime_counters(handle.servable.models))
            handle.servable.close()
