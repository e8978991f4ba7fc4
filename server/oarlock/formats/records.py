"""The little-endian record in which every Paddle format stores a weight."""

import math
import os
import struct
from typing import Any, BinaryIO

import numpy as np
from google.protobuf.message import DecodeError

from oarlock.formats import program_file_pb2 as pb
from oarlock.formats.validation import MAX_RANK
from oarlock.program import Array, LoDTensor, SelectedRows, Tensor, code_of, dtype_of
from oarlock_client.errors import ModelLoadError

_ALIGNMENT = 64  # a cache line, and the width of the widest vector load
_INT64 = np.dtype("int64")


class RecordReader:
    """Reads consecutive records. Every size is checked against the remaining bytes before memory is allocated."""

    def __init__(self, stream: Any) -> None:
        self._stream = stream
        self.remaining_bytes = os.fstat(stream.fileno()).st_size

    def read_tensor(self) -> Tensor:
        self._check_version()
        level_count = self._read_integer("<Q")
        if level_count > MAX_RANK:
            raise ModelLoadError(f"not a Paddle weights file: {level_count} LoD levels; the limit is {MAX_RANK}")
        lod = [self._read_offsets() for _ in range(level_count)]
        data = self._read_dense()
        return LoDTensor(data, lod) if lod else data

    def read_selected_rows(self) -> SelectedRows:
        self._check_version()
        rows = self._read_array((self._read_integer("<Q"),), _INT64)
        height = self._read_integer("<q")
        data = self._read_dense()
        if not data.ndim or len(data) < len(rows) or height < 0:
            raise ModelLoadError(
                f"invalid SelectedRows: {len(rows)} rows, height {height}, data shape {list(data.shape)}"
            )
        return SelectedRows(rows, height, data[: len(rows)])  # a sparse table is saved with its spare capacity

    def _read_dense(self) -> Array:
        self._check_version()
        try:
            header = pb.TensorType.FromString(self._read_bytes(self._read_integer("<I")))
        except DecodeError as error:
            raise ModelLoadError("the record's header is corrupt") from error
        shape = tuple(header.dims[: MAX_RANK + 1])
        if len(shape) > MAX_RANK or min(shape, default=0) < 0 or math.prod(filter(None, shape)) >= 2**56:
            raise ModelLoadError(f"the record has the invalid shape {list(shape)}")
        return self._read_array(shape, dtype_of(header.dtype))

    def _read_offsets(self) -> Array:
        byte_count = self._read_integer("<Q")
        offset_count, remainder = divmod(byte_count, _INT64.itemsize)
        if remainder:
            raise ModelLoadError(f"the record's LoD is corrupt: a level has {byte_count} bytes, not a multiple of 8")
        return self._read_array((offset_count,), _INT64)

    def _check_version(self) -> None:
        if version := self._read_integer("<I"):
            raise ModelLoadError(f"not the program's weights file: expected record version 0, got {version}")

    def _read_integer(self, struct_format: str) -> int:
        return struct.unpack(struct_format, self._read_bytes(struct.calcsize(struct_format)))[0]

    def _read_bytes(self, size: int) -> bytes:
        self._reserve_bytes(size)
        content = self._stream.read(size)
        self._check_read_size(len(content), size)
        return content

    def _read_array(self, shape: tuple[int, ...], dtype: np.dtype[Any]) -> Array:
        size = math.prod(shape) * dtype.itemsize
        self._reserve_bytes(size)
        padded = np.empty(size + _ALIGNMENT, np.uint8)
        start = -padded.ctypes.data % _ALIGNMENT
        aligned = padded[start : start + size]
        self._check_read_size(self._stream.readinto(aligned), size)
        return aligned.view(dtype).reshape(shape)

    def _reserve_bytes(self, size: int) -> None:
        if size > self.remaining_bytes:
            raise ModelLoadError(f"the file is truncated: {size} bytes are required, {self.remaining_bytes} remain")
        self.remaining_bytes -= size

    @staticmethod
    def _check_read_size(actual_size: int, expected_size: int) -> None:
        if actual_size != expected_size:
            raise ModelLoadError(
                f"the file was truncated during the read: expected {expected_size} bytes, got {actual_size}"
            )


def write_record(stream: BinaryIO, value: Tensor | SelectedRows) -> None:
    if isinstance(value, SelectedRows):
        stream.write(struct.pack("<IQ", 0, len(value.rows)) + value.rows.astype("<i8").tobytes())
        stream.write(struct.pack("<q", value.height))
    else:
        lod = value.lod if isinstance(value, LoDTensor) else []
        stream.write(struct.pack("<IQ", 0, len(lod)))
        for level in lod:
            stream.write(struct.pack(f"<Q{len(level)}Q", 8 * len(level), *level))
    data = value.data if isinstance(value, SelectedRows | LoDTensor) else np.asarray(value)
    header = pb.TensorType(dtype=code_of(data.dtype), dims=data.shape).SerializeToString()
    stream.write(struct.pack("<II", 0, len(header)) + header)
    stream.write(np.ravel(data).view(np.uint8).data)
