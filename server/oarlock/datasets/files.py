"""Finds the files of a data set, and infers their format."""

import os
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

from oarlock_client.errors import InvalidArgumentError

# Paddle's MultiSlot files can have any name, such as part-00000, so that is the format of every other suffix.
_SUFFIXES_BY_FORMAT = {
    "parquet": (".parquet", ".pq"),
    "jsonl": (".jsonl", ".ndjson", ".json"),
    "images": (".jpg", ".jpeg", ".png", ".webp", ".bmp", ".tif", ".tiff", ".gif"),
}
_FORMATS = (*_SUFFIXES_BY_FORMAT, "multislot")
_FORMAT_BY_SUFFIX = {suffix: name for name, suffixes in _SUFFIXES_BY_FORMAT.items() for suffix in suffixes}
_UNSUPPORTED_SUFFIXES = (".csv", ".tsv", ".xls", ".xlsx", ".gz", ".bz2", ".xz", ".zst", ".zip", ".tar")
_METADATA_NAMES = ("_SUCCESS", "_metadata", "_common_metadata", "_temporary", "__MACOSX")  # written by other tools


@dataclass(frozen=True)
class DatasetFiles:
    format: str
    root: Path
    names: list[str]  # relative to `root`, in reading order
    skipped_names: list[str]  # in the input directories, but of another format


def find_dataset_files(paths: Sequence[Path], format: str | None) -> DatasetFiles:
    """A file in `paths` is always included. From a directory, only files of the data set's format are."""
    if format is not None and format not in _FORMATS:
        raise InvalidArgumentError(f"format must be one of {', '.join(_FORMATS)}, got {format!r}")
    for path in paths:
        if not (path.is_file() or path.is_dir()):
            raise InvalidArgumentError(f"{path}: no such file or directory; a data set cannot be read from a pipe")
    paths = [Path(os.path.abspath(path)) for path in paths]
    explicit_files = {str(path) for path in paths if path.is_file()}
    all_files = dict.fromkeys(file for path in paths for file in (_list_files(path) if path.is_dir() else [str(path)]))
    format_by_file = {file: _infer_format(file) for file in all_files if os.path.isfile(file)}
    if not format_by_file:
        raise InvalidArgumentError(f"there are no files in {', '.join(map(str, paths)) or 'the input'}")
    present_formats, is_inferred = set(format_by_file.values()), format is None
    if format is None:
        if len(candidates := sorted(present_formats - {"multislot"})) > 1:
            raise InvalidArgumentError(f"the input has files of {' and '.join(candidates)}; set format to one of them")
        format = candidates[0] if candidates else "multislot"
    suffix_format = format if format in present_formats else "multislot"  # such as Parquet files without a suffix
    root = Path(os.path.commonpath([path if path.is_dir() else path.parent for path in paths]))
    names, skipped_names = list[str](), list[str]()
    for file in all_files:
        is_included = file in explicit_files or format_by_file.get(file) == suffix_format
        (names if is_included else skipped_names).append(os.path.relpath(file, root))
    if not names:
        raise InvalidArgumentError(f"{root} has no files of the format {format}")
    if is_inferred and (unsupported := [name for name in names if name.lower().endswith(_UNSUPPORTED_SUFFIXES)]):
        raise InvalidArgumentError(
            f"{root / unsupported[0]}: spreadsheets and compressed files are not supported; decompress it, or convert "
            "it to Parquet or JSON Lines. If its suffix is wrong, set format"
        )
    return DatasetFiles(format, root, names, skipped_names)


def escape_non_utf8(name: str) -> str:
    """A file name need not be valid UTF-8, but a row's key must be."""
    return os.fsencode(name).decode("utf-8", "backslashreplace")


def _infer_format(file: str) -> str:
    return _FORMAT_BY_SUFFIX.get(os.path.splitext(file)[1].lower(), "multislot")


def _list_files(directory: str | Path) -> Iterator[str]:
    """A symlink to a directory could form a cycle, so it is not followed. It is listed, to be reported as skipped."""
    with os.scandir(directory) as entries:
        children = sorted(
            (entry.path, entry.is_dir(follow_symlinks=False)) for entry in entries if _is_data(entry.name)
        )
    for path, is_directory in children:
        yield from _list_files(path) if is_directory else [path]


def _is_data(name: str) -> bool:
    return not name.startswith(".") and name not in _METADATA_NAMES
