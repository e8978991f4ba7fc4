"""Writes a file or a directory so that it appears completely or not at all."""

import os
import secrets
import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import BinaryIO

TEMPORARY_PREFIX = ".draft-"  # hidden, so that a server that scans the parent directory ignores it


@contextmanager
def replace_atomically(target: Path, temporary_name: str | None = None) -> Iterator[Path]:
    """Yield a temporary path beside `target`, and rename what the block creates there to `target` unless it raises."""
    temporary_path = target.with_name(temporary_name or f"{TEMPORARY_PREFIX}{secrets.token_hex(8)}")
    try:
        yield temporary_path
        temporary_path.replace(target)
    finally:
        if temporary_path.is_dir():
            shutil.rmtree(temporary_path, ignore_errors=True)
        elif temporary_path.exists():
            temporary_path.unlink()


@contextmanager
def open_synced(path: Path) -> Iterator[BinaryIO]:
    """Open `path` for writing, and flush it to the disk when the block ends."""
    with path.open("wb") as stream:
        yield stream
        stream.flush()
        os.fsync(stream.fileno())


@contextmanager
def write_atomically(target: Path, temporary_name: str | None = None) -> Iterator[BinaryIO]:
    with replace_atomically(target, temporary_name) as temporary_path, open_synced(temporary_path) as stream:
        yield stream
