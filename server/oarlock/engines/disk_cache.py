"""Compiled graphs on disk, which several processes may share."""

import contextlib
import hashlib
import logging
import secrets
from dataclasses import dataclass
from pathlib import Path

from oarlock.system.atomic_files import write_atomically

log = logging.getLogger("oarlock.engines")

_SUFFIX = ".build"
_DIGEST_BYTES = 32


@dataclass(frozen=True)
class DiskCache:
    """An entry is a SHA-256 of its key and content, then the content. An I/O error only costs a compilation."""

    directory: Path
    capacity: int

    def read(self, key: str) -> bytes | None:
        path = self.directory / f"{key}{_SUFFIX}"
        try:
            with path.open("rb") as file:
                digest, content = file.read(_DIGEST_BYTES), file.read()
        except OSError:
            return None
        if digest != _compute_digest(key, content):
            log.warning("the cached graph %s is damaged, so it is compiled again", path)
            return None
        with contextlib.suppress(OSError):  # a cache may be mounted read-only
            path.touch()
        return content

    def write(self, key: str, content: bytes) -> None:
        if len(content) + _DIGEST_BYTES > self.capacity:
            return
        try:
            self.directory.mkdir(mode=0o700, parents=True, exist_ok=True)  # entries hold the weights
            # The temporary file has the suffix too, so one that a killed process left behind is evicted in time.
            with write_atomically(
                self.directory / f"{key}{_SUFFIX}", f"draft-{secrets.token_hex(8)}{_SUFFIX}"
            ) as stream:
                stream.writelines((_compute_digest(key, content), content))
            self._evict_oldest()
        except OSError as error:
            log.warning("a compiled graph could not be cached in %s: %s", self.directory, error)

    def _evict_oldest(self) -> None:
        entries = []
        for path in self.directory.glob(f"*{_SUFFIX}"):
            with contextlib.suppress(FileNotFoundError):  # another process evicted it
                entries.append((path.stat(), path))
        total = 0
        for status, path in sorted(entries, key=lambda entry: -entry[0].st_mtime_ns):
            total += status.st_size
            if total > self.capacity:
                path.unlink(missing_ok=True)


def _compute_digest(key: str, content: bytes) -> bytes:
    digest = hashlib.sha256(key.encode())
    digest.update(content)
    return digest.digest()
