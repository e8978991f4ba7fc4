"""Splits a data set into shards that any machine can read, and reads them in chunks.

A shard is read serially, so parsing is deferred: each chunk is parsed by the thread that runs it.
"""

import codecs
import itertools
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple, TypeAlias

import pyarrow as pa
import pyarrow.parquet as pq

from oarlock.datasets.files import escape_non_utf8
from oarlock.datasets.line_parsers import LineParser, find_column
from oarlock_client.errors import InvalidArgumentError, TooLargeError

MAX_LINE_BYTES = 256 << 20
IMAGE_COLUMN = "image"  # the column that a pipeline reads

_TEXT_SHARD_BYTES = 1 << 20
_IMAGES_PER_SHARD = 32
_MAX_BLOCK_VALUES, _MAX_BLOCK_ROWS = 1 << 21, 16_384

Column: TypeAlias = "pa.Array | list[Any]"
Extent: TypeAlias = tuple[int, int]  # a range of bytes of a text file, or of row groups of a Parquet file


class Shard(NamedTuple):
    """Rows [start, stop) of the data set. A blank line counts as a row here, although it has no result."""

    start: int
    stop: int
    file_names: Sequence[str]  # one file, or several images
    first_row_number: int = 1  # within its file
    extent: Extent = (0, 0)


@dataclass
class InputRows:
    keys: list[str]
    columns: dict[str, Column]
    errors: dict[int, str] = field(default_factory=dict)  # by the index of a row that could not be parsed
    base_directory: Path = Path()  # of a relative path in a cell


class InputChunk(NamedTuple):
    start: int
    stop: int
    parse_rows: Callable[[], InputRows]


@dataclass(frozen=True)
class DatasetSource:
    root: Path
    column_names: Sequence[str]
    key_column: str | None

    def plan_shards(self, file_names: Sequence[str]) -> list[Shard]:
        shards, start = [], 0
        for name in file_names:
            row_number = 1
            for row_count, extent in self._list_extents(self.root / name):
                shards.append(Shard(start, start + row_count, [name], row_number, extent))
                start, row_number = start + row_count, row_number + row_count
        return shards

    def read_chunks(self, shard: Shard, start_row: int, get_chunk_size: Callable[[], int]) -> Iterator[InputChunk]:
        """The rows of `shard`, except those before `start_row`."""
        block_start = shard.start
        for block in self._read_blocks(shard):
            start, block_stop = max(block_start, start_row), block_start + len(block)
            while start < block_stop:
                stop = min(start + get_chunk_size(), block_stop)
                row_number = shard.first_row_number + start - shard.start
                block_slice = block[start - block_start : stop - block_start]
                yield InputChunk(start, stop, partial(self._parse_block, block_slice, shard, row_number))
                start = stop
            block_start = block_stop
        if block_start != shard.stop:
            raise InvalidArgumentError(f"{self.root / shard.file_names[0]} has changed since the job started")

    def _list_extents(self, file: Path) -> Iterator[tuple[int, Extent]]:
        """The row count and the extent of each shard of `file`."""
        raise NotImplementedError

    def _read_blocks(self, shard: Shard) -> Iterator[Any]:
        raise NotImplementedError

    def _parse_block(self, block: Any, shard: Shard, first_row_number: int) -> InputRows:
        raise NotImplementedError


@dataclass(frozen=True)
class TextSource(DatasetSource):
    parse_line: LineParser

    def _list_extents(self, file: Path) -> Iterator[tuple[int, Extent]]:
        with file.open("rb") as stream:
            if stream.read(3).startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)):
                raise InvalidArgumentError(f"{file} is UTF-16; save it as UTF-8")
            start = stream.seek(0)
            while text := stream.read(_TEXT_SHARD_BYTES):
                if len(line_end := stream.readline(MAX_LINE_BYTES)) == MAX_LINE_BYTES:
                    raise TooLargeError(f"{file} has a line of over {MAX_LINE_BYTES >> 20} MiB, after byte {start}")
                yield len((text + line_end).splitlines()), (start, start := stream.tell())

    def _read_blocks(self, shard: Shard) -> Iterator[list[bytes]]:
        start, stop = shard.extent
        with (self.root / shard.file_names[0]).open("rb") as stream:
            stream.seek(start)
            yield stream.read(stop - start).splitlines()

    def _parse_block(self, block: list[bytes], shard: Shard, first_row_number: int) -> InputRows:
        file_name = escape_non_utf8(shard.file_names[0])
        keys, rows, errors = list[str](), list[Sequence[Any]](), dict[int, str]()
        for line_number, raw_line in enumerate(block, first_row_number):
            line = raw_line.removeprefix(codecs.BOM_UTF8)  # concatenated files can have one on any line
            if line and not line.isspace():
                key, row = self.parse_line(line)
                if isinstance(row, str):
                    errors[len(keys)], row = row, [None] * len(self.column_names)
                keys.append(f"{file_name}:{line_number}" if key is None else key)
                rows.append(row)
        columns: dict[str, Column] = {name: [row[i] for row in rows] for i, name in enumerate(self.column_names)}
        return InputRows(keys, columns, errors, (self.root / shard.file_names[0]).parent)


class ParquetSource(DatasetSource):
    def _list_extents(self, file: Path) -> Iterator[tuple[int, Extent]]:
        with _open_parquet(file) as parquet:
            self._resolve_columns(parquet.schema_arrow.names, file)
            for group_index in range(parquet.num_row_groups):
                yield parquet.metadata.row_group(group_index).num_rows, (group_index, group_index + 1)

    def _read_blocks(self, shard: Shard) -> Iterator[pa.RecordBatch]:
        file = self.root / shard.file_names[0]
        with _open_parquet(file) as parquet:
            stored_names = list(dict.fromkeys(self._resolve_columns(parquet.schema_arrow.names, file).values()))
            block_size = _choose_block_size(parquet.metadata.row_group(shard.extent[0]))
            try:
                yield from parquet.iter_batches(block_size, range(*shard.extent), stored_names, use_threads=False)
            except (OSError, pa.ArrowException) as error:
                raise InvalidArgumentError(f"{file}, row group {shard.extent[0]}: {error}") from None

    def _parse_block(self, block: pa.RecordBatch, shard: Shard, first_row_number: int) -> InputRows:
        file = self.root / shard.file_names[0]
        stored_names = self._resolve_columns(block.schema.names, file)
        file_name, errors = escape_non_utf8(shard.file_names[0]), {}
        keys = [f"{file_name}:{number}" for number in range(first_row_number, first_row_number + len(block))]
        if (key_column := self.key_column) is not None:
            try:
                stored_keys = block[stored_names[key_column]].cast(pa.string()).to_pylist()
            except pa.ArrowException as error:
                raise InvalidArgumentError(f"{file}: cannot cast the key {key_column!r} to string: {error}") from None
            errors = {index: f"the key {key_column!r} is null" for index, key in enumerate(stored_keys) if key is None}
            keys = [default if key is None else key for default, key in zip(keys, stored_keys, strict=True)]
        return InputRows(keys, {name: block[stored_names[name]] for name in self.column_names}, errors, file.parent)

    def _resolve_columns(self, schema_names: Sequence[str], file: Path) -> dict[str, str]:
        """Maps the name of each column that is read to its name in the file."""
        names = [name for name in (*self.column_names, self.key_column) if name is not None]
        try:
            return {name: find_column(name, schema_names) for name in names}
        except InvalidArgumentError as error:
            raise InvalidArgumentError(f"{file}: {error}") from None


class ImageFileSource(DatasetSource):
    def plan_shards(self, file_names: Sequence[str]) -> list[Shard]:
        bounds = itertools.pairwise([*range(0, len(file_names), _IMAGES_PER_SHARD), len(file_names)])
        return [Shard(start, stop, file_names[start:stop]) for start, stop in bounds]

    def _read_blocks(self, shard: Shard) -> Iterator[Sequence[str]]:
        yield shard.file_names

    def _parse_block(self, block: Sequence[str], shard: Shard, first_row_number: int) -> InputRows:
        return InputRows(list(map(escape_non_utf8, block)), {IMAGE_COLUMN: list(block)}, base_directory=self.root)


def _open_parquet(file: Path) -> pq.ParquetFile:
    """With a buffer and no read-ahead, memory use is independent of the size of a row group."""
    try:
        return pq.ParquetFile(file, buffer_size=1 << 20, pre_buffer=False, page_checksum_verification=True)
    except (OSError, pa.ArrowException) as error:
        raise InvalidArgumentError(f"{file}: {error}") from None


def _choose_block_size(group: pq.RowGroupMetaData) -> int:
    """Stored bytes underestimate a column that encodes compactly, and the value count one of long strings."""
    value_count = sum(group.column(index).num_values for index in range(group.num_columns))
    value_count = max(value_count, group.total_byte_size // 4)
    return floor_power_of_two(min(_MAX_BLOCK_VALUES * group.num_rows // max(value_count, 1), _MAX_BLOCK_ROWS))


def floor_power_of_two(limit: float) -> int:
    """At least 1. Block, chunk and batch sizes of this form divide each other, so few batch shapes occur."""
    return 1 << (max(int(limit), 1).bit_length() - 1)
