"""Finds the models and versions in the served paths, and takes snapshots of their files' metadata."""

import os
import re
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import lru_cache
from pathlib import Path
from typing import NamedTuple, TypeAlias

from oarlock.config.settings_files import SETTINGS_NAMES
from oarlock.formats import find_model_files
from oarlock.formats.hub import hub_name, is_on_hub, local_path
from oarlock.pipelines.loading import is_version, named_paths
from oarlock_client.errors import ModelLoadError

_CONFIG_FILE_NAME = re.compile(r".*\.(ya?ml|prototxt)|oarlock[._-].*json", re.IGNORECASE | re.DOTALL)


class FileStat(NamedTuple):
    name: str
    inode: int
    size: int
    mtime_ns: int
    ctime_ns: int


FileStats: TypeAlias = tuple[FileStat, ...]


@dataclass(frozen=True)
class FileSnapshot:
    """The files of one version of a model. Two snapshots are equal if no file changed between them."""

    name: str
    version: int
    path: Path  # the directory, or the program file if that was the served path
    directory: Path
    settings_files: tuple[Path, ...] = ()  # the model's, then the version's
    files: FileStats = ()
    referenced_files: tuple[tuple[Path, FileStats], ...] = ()  # the models and dictionaries in a pipeline's settings

    def group_model_files(self) -> dict[Path, set[FileStat]]:
        """By directory, without the configuration files."""
        groups = [(self.directory, self.files), *self.referenced_files]
        return {path: {file for file in files if not _CONFIG_FILE_NAME.fullmatch(file.name)} for path, files in groups}


def scan_paths(paths: Sequence[Path], model_name: str | None = None) -> Iterator[FileSnapshot]:
    """Each path is a model (a directory, one of numbered versions, or a program file) or a directory of models."""
    for served_path in paths:
        path = Path(os.path.abspath(local_path(served_path)))
        name = (
            hub_name(served_path) if is_on_hub(served_path) else _decode_name(path.parent if path.is_file() else path)
        )
        snapshots = _scan_versions(model_name or name, path)
        if not snapshots:
            children = _list_directories(path)
            models = {child: versions for child in children if (versions := _scan_versions(_decode_name(child), child))}
            if model_name and len(models) == 1:  # the layout of an archive that KServe has unpacked
                models = {child: _scan_versions(model_name, child) for child in models}
            snapshots = [snapshot for versions in models.values() for snapshot in versions]
        yield from snapshots


def rescan_version(snapshot: FileSnapshot) -> FileSnapshot:
    inherited_files = [file for file in snapshot.settings_files if file.parent != snapshot.directory]
    return _take_snapshot(snapshot.name, snapshot.version, snapshot.path, inherited_files)


def find_temporary_files(directory: Path) -> FileStats:
    """Files such as `.model.pdiparams.x7Qz` or `model.pdiparams.part`, which copy tools write and then rename."""
    names = {file.name for file in _stat_model_files(directory)}
    entries = _list_entries(directory, include_hidden=True)
    return _stat_files(
        entry for entry in entries if entry.name not in names and any(name in entry.name for name in names)
    )


def _scan_versions(name: str, path: Path) -> list[FileSnapshot]:
    flat = _take_snapshot(name, 1, path, [])
    if _has_program(flat):
        return [flat]
    directories = [directory for directory in _list_directories(path) if is_version(directory)]
    candidates = [_take_snapshot(name, int(child.name), child, flat.settings_files) for child in directories]
    versions = [snapshot for snapshot in candidates if _has_program(snapshot) or _list_settings_files(snapshot.path)]
    return versions or ([flat] if flat.settings_files and not directories else [])


def _take_snapshot(name: str, version: int, path: Path, inherited_files: Sequence[Path]) -> FileSnapshot:
    directory = path.parent if path.is_file() else path
    files = _stat_model_files(directory) + tuple(stat for file in inherited_files for stat in _stat_model_files(file))
    settings_files = (*inherited_files, *_list_settings_files(directory))
    referenced_paths = [
        referenced.parent if is_model and os.path.isfile(referenced) else referenced
        for referenced, is_model in _read_referenced_paths(settings_files, files)
    ]
    referenced_files = tuple((referenced, _stat_model_files(referenced)) for referenced in referenced_paths)
    return FileSnapshot(name, version, path, directory, settings_files, files, referenced_files)


def _has_program(snapshot: FileSnapshot) -> bool:
    return snapshot.path.is_file() or any(not _CONFIG_FILE_NAME.fullmatch(file.name) for file in snapshot.files)


def _stat_model_files(path: Path) -> FileStats:
    """Of one file, or of the model and configuration files in a directory. Symbolic links are followed.

    Other files are excluded, so that a log that grows beside a model does not keep reloading it.
    """
    if not os.path.isdir(path):
        return _stat_files([path])
    files = _stat_files(_list_entries(path))
    model_file_names = _find_model_file_names(path, files)
    return tuple(file for file in files if file.name in model_file_names or _CONFIG_FILE_NAME.fullmatch(file.name))


def _stat_files(files: Iterable[Path | os.DirEntry[str]]) -> FileStats:
    stats = []
    for file in files:
        with suppress(OSError):  # it may have been removed since it was listed
            if file.is_file():
                stat = file.stat()
                stats.append(FileStat(file.name, stat.st_ino, stat.st_size, stat.st_mtime_ns, stat.st_ctime_ns))
    return tuple(sorted(stats))


@lru_cache(maxsize=1024)
def _find_model_file_names(directory: Path, files: FileStats) -> frozenset[str]:
    """This reads the files, so the result is cached until `files` changes."""
    try:
        model_files = find_model_files(directory)
    except ModelLoadError:
        return frozenset(file.name for file in files)  # the load will report the error
    return frozenset(path.name for path in model_files.paths) if model_files else frozenset()


@lru_cache(maxsize=1024)
def _read_referenced_paths(settings_files: tuple[Path, ...], files: FileStats) -> list[tuple[Path, bool]]:
    """Each path in the settings, and whether it is a model's. The result is cached until `files` changes."""
    try:
        return [(path, key != "dictionary") for key, path in named_paths(settings_files).items()]
    except ModelLoadError:
        return []  # the load will report the error


def _list_settings_files(directory: Path) -> list[Path]:
    return sorted(Path(entry) for entry in _list_entries(directory) if entry.name.lower() in SETTINGS_NAMES)


def _list_directories(path: Path) -> list[Path]:
    return sorted(Path(entry) for entry in _list_entries(path) if entry.is_dir())


def _list_entries(directory: Path, *, include_hidden: bool = False) -> list[os.DirEntry[str]]:
    """Copy tools and Kubernetes keep incomplete files under hidden names."""
    try:
        with os.scandir(directory) as entries:
            return [entry for entry in entries if include_hidden or not entry.name.startswith(".")]
    except OSError:
        return []


def _decode_name(directory: Path) -> str:
    return os.fsencode(directory.name).decode("utf-8", "replace")  # independent of the locale
