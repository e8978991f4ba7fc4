"""Maps the state of one model's versions to the next load or unload. It does no I/O and reads no clock."""

import math
from collections.abc import Mapping
from pathlib import Path
from typing import NamedTuple

from oarlock.serving.repository.scanner import FileSnapshot, FileStats

PARTIAL_UPDATE_SECONDS = 5.0  # how long a new program waits for new weights, or the reverse


class VersionState(NamedTuple):
    is_ready: bool = False
    attempted_snapshot: FileSnapshot | None = None  # the files of the last load, whether or not it succeeded
    retry_at: float = math.inf  # when to load the same files again


class PartialUpdate(NamedTuple):
    """Only some of a model's files are new. Nothing in a program or its weights says whether they belong together."""

    snapshot: FileSnapshot
    temporary_files: tuple[FileStats, ...]
    expires_at: float


class LoadVersion(NamedTuple):
    version: int


class UnloadVersion(NamedTuple):
    version: int


def choose_next_action(
    current_scan: Mapping[int, FileSnapshot],
    previous_scan: Mapping[int, FileSnapshot],
    states: Mapping[int, VersionState],
    max_version_count: int | None,
    now: float,
) -> LoadVersion | UnloadVersion | None:
    """Loads come before unloads, so that the model always has a ready version. All mappings are by version.

    A change counts only once both scans agree on it, because the files may still be being written.
    """
    ready_count, surplus_versions = 0, set()
    for version, snapshot in sorted(current_scan.items(), reverse=True):
        state = states.get(version, VersionState())
        if ready_count == max_version_count:
            surplus_versions.add(version)
        elif previous_scan.get(version) == snapshot and (state.attempted_snapshot != snapshot or now >= state.retry_at):
            return LoadVersion(version)
        else:
            ready_count += state.is_ready
    for version, state in states.items():
        is_removed = version not in current_scan and version not in previous_scan
        # A removed version serves until another is ready, unless the whole model was removed.
        is_last_ready = state.is_ready and not ready_count and bool(current_scan)
        if version in surplus_versions or (is_removed and not is_last_ready):
            return UnloadVersion(version)
    return None


def find_partly_replaced_directories(served: FileSnapshot, current: FileSnapshot) -> list[Path]:
    """The directories in which some of the model files are new and others are not."""
    old, new = served.group_model_files(), current.group_model_files()
    return [path for path in new if path in old and new[path] & old[path] and new[path] != old[path]]


def track_partial_update(
    previous: PartialUpdate | None, snapshot: FileSnapshot, temporary_files: tuple[FileStats, ...], now: float
) -> PartialUpdate:
    """Any change to the files restarts the timeout, including the growth of a temporary file during a copy."""
    if previous and (previous.snapshot, previous.temporary_files) == (snapshot, temporary_files):
        return previous
    return PartialUpdate(snapshot, temporary_files, now + PARTIAL_UPDATE_SECONDS)
