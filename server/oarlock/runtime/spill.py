"""Moves weights that are rarely needed out of memory."""

import logging
import mmap
import tempfile
from collections.abc import Mapping

import numpy as np

from oarlock.program import Array

log = logging.getLogger("oarlock.runtime")

_MIN_SPILL_BYTES = 4 << 20  # bytes
_ALIGNMENT = 64


def spill_to_disk(arrays: Mapping[str, Array]) -> dict[str, Array]:
    """Read-only copies in a temporary file that is unlinked, which take memory only while they are read.

    The model's own files would not do, since they get replaced under a running server. Returns nothing if the arrays
    are small or no file can be written.
    """
    if sum(array.nbytes for array in arrays.values()) < _MIN_SPILL_BYTES:
        return {}
    try:
        with tempfile.TemporaryFile() as stream:
            offsets = {}
            for name, array in arrays.items():
                stream.write(bytes(-stream.tell() % _ALIGNMENT))
                offsets[name] = stream.tell()
                stream.write(np.ravel(array).view(np.uint8).data)
            stream.flush()
            mapped = mmap.mmap(stream.fileno(), 0, access=mmap.ACCESS_READ)
    except OSError as error:
        log.info(
            "the weights that passes replaced stay in memory, because no temporary file could be written: %s", error
        )
        return {}
    return {name: np.ndarray(array.shape, array.dtype, mapped, offsets[name]) for name, array in arrays.items()}
