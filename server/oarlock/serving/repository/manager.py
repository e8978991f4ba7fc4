"""Loads and unloads models as the version policy directs.

A request holds a handle to one servable for its whole run, and a reload replaces the handle only once the new servable
is warm. So no request fails because of a reload, and none uses parts of two versions.
"""

import gc
import logging
import threading
from collections.abc import Callable, Iterable
from typing import TypeAlias

from oarlock.engines import trim_memory
from oarlock.serving.logs import log_fields
from oarlock.serving.metrics.runtime_stats import get_model_labels
from oarlock.serving.repository import scanner, version_policy
from oarlock.serving.repository.handle import ModelHandle
from oarlock.serving.repository.model_version import ModelStatus, ModelVersion
from oarlock.serving.repository.scanner import FileSnapshot
from oarlock.serving.request_context import Clock
from oarlock.serving.scheduler.state import ModelQueue
from oarlock.serving.servables import Servable
from oarlock.serving.settings import Settings
from oarlock_client.errors import ModelLoadError, NotFoundError, OarlockError, UnavailableError

log = logging.getLogger(__name__)

_FIRST_LOAD_ATTEMPT_COUNT = 5  # for files that are still being copied; a reload waits for the next scan instead

_Scan: TypeAlias = dict[str, dict[int, FileSnapshot]]  # by name, then version


class ModelRepository:
    def __init__(
        self,
        settings: Settings,
        load_servable: Callable[[FileSnapshot], Servable],
        create_queue: Callable[[Servable], ModelQueue],
        clock: Clock,
    ) -> None:
        self._settings, self._load_servable, self._create_queue = settings, load_servable, create_queue
        self._clock = clock
        self._update_lock = threading.Lock()
        # By name, then version, newest first. Both levels are replaced and never changed, so readers need no lock.
        self._models: dict[str, dict[int, ModelVersion]] = {}
        self._last_scan: _Scan = {}
        self._unloaded_names: set[str] = set()
        self._duplicate_names: set[str] = set()
        self._is_stopping = False
        self.has_loaded_model = False

    # Lookups

    def list_versions(self) -> list[ModelVersion]:
        return [model for _, versions in sorted(self._models.items()) for model in reversed(versions.values())]

    def list_statuses(self) -> list[ModelStatus]:
        """Of every version that is served or on disk."""
        statuses = {
            (name, version): ModelStatus(name, str(version), "UNAVAILABLE", "unloaded")
            for name, snapshots in self._last_scan.items()
            for version in snapshots
        }
        statuses |= {(model.name, model.snapshot.version): model.status for model in self.list_versions()}
        return [statuses[key] for key in sorted(statuses)]

    def get_versions(self, name: str, version: str = "") -> list[ModelVersion]:
        """Newest first, whether or not they are ready. Raises NotFoundError."""
        models = self._models
        if name not in models:
            problem = f"model {name!r} is unloaded" if name in self._unloaded_names else f"no model is named {name!r}"
            raise NotFoundError(f"{problem}; the models are {sorted(models)}")
        if matching_versions := [model for model in models[name].values() if version in ("", model.version)]:
            return matching_versions
        known_versions = [model.version for model in reversed(models[name].values())]
        raise NotFoundError(f"model {name!r} has no version {version!r}; its versions are {known_versions}")

    def find_ready_version(self, name: str, version: str = "") -> ModelVersion | None:
        """With an empty `version`, the newest that is ready."""
        if versions := self._models.get(name):
            for model in versions.values():
                if model.handle and version in ("", model.version):
                    return model
        return None

    def find_only_version(self, name: str) -> ModelVersion | None:
        """The version that must serve `name`, or any request if `name` is empty. None if several could."""
        models = self._models
        versions = models.get(name, {}) if name else next(iter(models.values())) if len(models) == 1 else {}
        return next(iter(versions.values())) if len(versions) == 1 else None

    def get_handle(self, name: str, version: str = "") -> ModelHandle:
        """Takes no reference, so the servable may be described but not run. Raises if no version is ready."""
        while model := self.find_ready_version(name, version):
            if handle := model.handle:  # unless it was unloaded since the lookup
                return handle
        model = self.get_versions(name, version)[0]
        if model.load_error:
            raise ModelLoadError(f"model {name!r} version {model.version} failed to load: {model.load_error}")
        raise UnavailableError(f"model {name!r} is still loading")

    def acquire_handle(self, name: str, version: str = "") -> ModelHandle:
        """Use the result as a context manager."""
        while not (handle := self.get_handle(name, version)).try_acquire():
            pass  # a handle is retired only after it has been replaced
        return handle

    # Updates

    def discover_models(self) -> None:
        """List the models without loading them, so that their requests get UNAVAILABLE and not NOT_FOUND."""
        with self._update_lock:
            self._last_scan = self._scan_paths()
            for name in self._last_scan.keys() - self._unloaded_names:
                for snapshot in self._last_scan[name].values():
                    self._add_version(snapshot)
        if self._duplicate_names:
            names = ", ".join(sorted(self._duplicate_names))
            raise ModelLoadError(f"more than one directory would be served as {names}")

    def poll_files(self, *, immediate: bool = False) -> None:
        """Apply each change that this scan and the previous one agree on, or with `immediate` every change."""
        with self._update_lock:
            previous_scan, self._last_scan = self._last_scan, self._scan_paths()
            for name in sorted({*self._last_scan, *self._models} - self._unloaded_names):
                self._update_model(name, previous_scan.get(name, {}), immediate)

    def load_model(self, name: str) -> None:
        """Load or reload a model in the served paths. `name` is only compared, and never used as a path."""
        with self._update_lock:
            scan = self._scan_paths()
            if name not in scan:
                raise NotFoundError(f"the repository has no model {name!r}; it has {sorted(scan)}")
            self._unloaded_names.discard(name)
            for model in self._models.get(name, {}).values():
                model.attempted_snapshot = None
            previous_scan, self._last_scan = self._last_scan, scan
            self._update_model(name, previous_scan.get(name, {}), immediate=True)
            for model in self.get_versions(name):
                if model.load_error:
                    raise ModelLoadError(model.load_error)

    def unload_model(self, name: str) -> None:
        with self._update_lock:
            if name not in self._unloaded_names:
                versions = self.get_versions(name)
                self._unloaded_names.add(name)
                self._unload_versions(name, [model.snapshot.version for model in versions])

    def mark_unloaded(self, names: Iterable[str]) -> None:
        """For a new worker: the models that the other workers have been told to unload."""
        self._unloaded_names.update(names)

    def stop_loading(self) -> None:
        self._is_stopping = True

    def close(self) -> None:
        """Free the models. One that a request still holds after the shutdown timeout is left to the process's exit."""
        with self._update_lock:
            for model in self.list_versions():
                if handle := model.replace_handle(None):
                    model.close_handle(handle, timeout_seconds=0)

    def _scan_paths(self) -> _Scan:
        scan: _Scan = {}
        for snapshot in scanner.scan_paths(self._settings.paths, self._settings.model_name):
            first = scan.setdefault(snapshot.name, {}).setdefault(snapshot.version, snapshot)
            if first.path != snapshot.path and snapshot.name not in self._duplicate_names:
                self._duplicate_names.add(snapshot.name)
                paths = log_fields(served=str(first.path), ignored=str(snapshot.path))
                log.error("two directories have the same model name", extra=paths)
        for model in self.list_versions():
            snapshot = model.snapshot
            if snapshot.version not in scan.get(model.name, ()) and model.handle and snapshot.path.exists():
                # Its program file is missing, perhaps because it is being replaced.
                scan.setdefault(model.name, {})[snapshot.version] = scanner.rescan_version(snapshot)
        return scan

    def _update_model(self, name: str, previous_scan: dict[int, FileSnapshot], immediate: bool) -> None:
        current_scan = self._last_scan.get(name, {})
        if immediate:
            previous_scan = previous_scan | current_scan
        for version, model in self._models.get(name, {}).items():
            if model.partial_update and current_scan.get(version) == model.partial_update.snapshot:
                self._track_partial_update(model, model.partial_update.snapshot)
        while not self._is_stopping:
            states = {version: model.state for version, model in self._models.get(name, {}).items()}
            action = version_policy.choose_next_action(
                current_scan, previous_scan, states, self._settings.keep_versions, self._clock()
            )
            if isinstance(action, version_policy.LoadVersion):
                snapshot = current_scan[action.version]
                current_scan[action.version] = self._load_version(self._add_version(snapshot), snapshot, immediate)
            elif isinstance(action, version_policy.UnloadVersion):
                self._unload_versions(name, [action.version])
            else:
                return

    def _add_version(self, snapshot: FileSnapshot) -> ModelVersion:
        versions = self._models.get(snapshot.name, {})
        if snapshot.version not in versions:
            versions = versions | {snapshot.version: ModelVersion(snapshot)}
            self._models = self._models | {snapshot.name: dict(sorted(versions.items(), reverse=True))}
        return versions[snapshot.version]

    def _load_version(self, model: ModelVersion, snapshot: FileSnapshot, immediate: bool) -> FileSnapshot:
        """Returns the files as they are afterwards."""
        for _ in range(1 if model.handle else _FIRST_LOAD_ATTEMPT_COUNT):
            started_at = self._clock()
            model.snapshot = model.attempted_snapshot = snapshot
            servable, error = self._try_load_servable(snapshot)
            snapshot = scanner.rescan_version(snapshot)
            if snapshot == model.snapshot:
                break
            if servable:  # it may combine old files with new ones
                servable.close()
            model.attempted_snapshot, servable, error = (
                None,
                None,
                f"{snapshot.path}: the files changed during the load",
            )
            if self._is_stopping:
                break
        model.load_error, load_seconds = error, self._clock() - started_at
        fields = {"model": model.name, "version": model.version}
        # A partial update is loaded and then discarded, so that invalid files are reported without the delay.
        if servable and not immediate and self._track_partial_update(model, snapshot):
            servable.close()
            timeout_seconds = version_policy.PARTIAL_UPDATE_SECONDS
            log.info("waiting for the model's other files", extra=log_fields(**fields, seconds=timeout_seconds))
            return snapshot
        model.partial_update = None
        model.metrics.record_load(load_seconds if servable else None)
        if not servable:
            log.error(
                "model failed to load", extra=log_fields(**fields, reason=error, still_serving=bool(model.handle))
            )
            _release_unused_memory()
            return snapshot
        self.has_loaded_model, model.served_snapshot = True, snapshot
        self._serve_servable(model, servable)
        details = {"engine": get_model_labels(servable.models)["engine"], "device": servable.device}
        extra = log_fields(**fields, seconds=round(load_seconds, 3), **details, batching=servable.batching)
        log.info("model loaded", extra=extra)
        return snapshot

    def _try_load_servable(self, snapshot: FileSnapshot) -> tuple[Servable | None, str]:
        try:
            return self._load_servable(snapshot), ""
        except OarlockError as error:
            reason = str(error)
        except Exception as error:
            log.exception("loading raised an unexpected error", extra=log_fields(model=snapshot.name))
            reason = f"{snapshot.path}: {type(error).__name__}: {error}"
        return None, reason.encode("utf-8", "backslashreplace").decode()  # a path need not be valid UTF-8

    def _track_partial_update(self, model: ModelVersion, snapshot: FileSnapshot) -> bool:
        """Returns whether to keep waiting for the rest of the model's files."""
        served, now = model.served_snapshot, self._clock()
        directories = version_policy.find_partly_replaced_directories(served, snapshot) if served else []
        if not directories:
            model.partial_update = None
            return False
        temporary_files = tuple(map(scanner.find_temporary_files, directories))
        model.partial_update = version_policy.track_partial_update(model.partial_update, snapshot, temporary_files, now)
        return now < model.partial_update.expires_at

    def _serve_servable(self, model: ModelVersion, servable: Servable) -> None:
        """The queue is kept across a reload, with its order and run times, unless the model moves to another device."""
        current = model.handle
        queue = (
            current.queue if current and current.servable.device == servable.device else self._create_queue(servable)
        )
        if previous := model.replace_handle(ModelHandle(model.version, servable, queue)):
            model.close_handle(previous)  # closing a model collects garbage
        else:
            _release_unused_memory()

    def _unload_versions(self, name: str, versions: list[int]) -> None:
        models = dict(self._models)
        remaining_versions = dict(models.pop(name))
        unloaded_models = [remaining_versions.pop(version) for version in versions]
        self._models = models | ({name: remaining_versions} if remaining_versions else {})
        for model in unloaded_models:
            if handle := model.replace_handle(None):
                model.close_handle(handle)
                log.info("model unloaded", extra=log_fields(model=name, version=model.version))


def _release_unused_memory() -> None:
    gc.collect()
    trim_memory()
