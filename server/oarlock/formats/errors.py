"""Converts any failure to read or write a model into a ModelLoadError that starts with the file's path."""

from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from oarlock_client.errors import ModelLoadError, OarlockError


@contextmanager
def add_path_to_errors(path: Path) -> Iterator[None]:
    try:
        yield
    except OarlockError as error:
        cause = "the file is a Git LFS pointer; run `git lfs pull`" if _is_lfs_pointer(path) else error
        raise ModelLoadError(f"{path}: {cause}") from error
    except OSError as error:
        raise ModelLoadError(f"{path}: {error.strerror or error}") from error


def _is_lfs_pointer(path: Path) -> bool:
    """Without Git LFS installed, a clone of a model repository has pointer files instead of its large files."""
    with suppress(OSError):
        return (
            path.is_file() and path.stat().st_size < 1024 and path.read_bytes().startswith(b"version https://git-lfs")
        )
    return False
