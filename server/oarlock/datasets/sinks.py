"""Results as Parquet or JSON Lines. Chunks are encoded so that they can be appended, and truncated after a kill."""

import itertools
import os
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
import orjson
import pyarrow as pa
import pyarrow.parquet as pq

from oarlock.datasets.scorers import JSON_DTYPE, OutputField, ScoredRows
from oarlock.program import Array
from oarlock_client.errors import InvalidArgumentError

_ROW_GROUP_BYTES = 8 << 20
_JSON_OPTIONS = orjson.OPT_SERIALIZE_NUMPY | orjson.OPT_APPEND_NEWLINE


class Sink:
    header = b""

    def __init__(self, fields: Sequence[OutputField]) -> None:
        self.fields = fields
        names = [field.name for field in fields]
        self.column_names = [_make_unique_name("key", names), *names, _make_unique_name("error", names)]

    def encode_rows(self, scored: ScoredRows) -> bytes:
        raise NotImplementedError

    def finalise_file(self, results_path: Path) -> Path:
        """Return the path of the complete output. `results_path` contains the header and all the chunks."""
        return results_path


class JsonLinesSink(Sink):
    def encode_rows(self, scored: ScoredRows) -> bytes:
        keys, null_cells = scored.keys, [None] * len(self.fields)
        rows = {row: (keys[row], *null_cells, error) for row, error in scored.errors.items()}
        for indexes, blocks in scored.groups:
            cells = [_convert_to_json_cells(block, field) for block, field in zip(blocks, self.fields, strict=True)]
            rows |= {row: (keys[row], *row_cells, None) for row, *row_cells in zip(indexes, *cells, strict=True)}
        records = (dict(zip(self.column_names, rows[row], strict=True)) for row in range(len(keys)))
        return b"".join([orjson.dumps(record, option=_JSON_OPTIONS) for record in records])


class ParquetSink(Sink):
    """A Parquet file is unreadable until it is closed, so chunks are appended to an Arrow stream first."""

    def __init__(self, fields: Sequence[OutputField]) -> None:
        super().__init__(fields)
        types = [pa.string(), *(_build_list_column([], field).type for field in fields), pa.string()]
        self._schema = pa.schema(zip(self.column_names, types, strict=True))
        self.header = self._schema.serialize().to_pybytes()

    def encode_rows(self, scored: ScoredRows) -> bytes:
        row_count = len(scored.keys)
        columns = [
            _build_list_column([blocks[index] for _, blocks in scored.groups], field)
            for index, field in enumerate(self.fields)
        ]
        groups, errors = [indexes for indexes, _ in scored.groups], pa.nulls(row_count, pa.string())
        if scored.errors or any(previous[-1] > following[0] for previous, following in itertools.pairwise(groups)):
            positions = {row: position for position, row in enumerate(itertools.chain(*groups))}
            order = pa.array(map(positions.get, range(row_count)), pa.int64())
            columns = [column.take(order) for column in columns]
            errors = pa.array(map(scored.errors.get, range(row_count)), pa.string())
        keys = pa.array(scored.keys, pa.string())
        return pa.record_batch([keys, *columns, errors], self._schema).serialize().to_pybytes()

    def finalise_file(self, results_path: Path) -> Path:
        parquet_path = results_path.with_suffix(".parquet")
        with pa.OSFile(os.fsencode(results_path)) as stream, parquet_path.open("wb") as file:
            with pq.ParquetWriter(file, self._schema, use_dictionary=False, write_statistics=False) as writer:
                batches, byte_count = [], 0
                for batch in pa.ipc.open_stream(stream):
                    batches.append(batch)
                    if (byte_count := byte_count + batch.nbytes) >= _ROW_GROUP_BYTES:
                        writer.write_table(pa.Table.from_batches(batches))
                        batches, byte_count = [], 0
                if batches:
                    writer.write_table(pa.Table.from_batches(batches))
            file.flush()
            os.fsync(file.fileno())
        return parquet_path


_SINK_TYPES = {".parquet": ParquetSink, ".jsonl": JsonLinesSink, ".ndjson": JsonLinesSink}


def get_sink_type(output_path: Path) -> type[Sink]:
    if output_path.suffix.lower() not in _SINK_TYPES:
        raise InvalidArgumentError(f"cannot write {output_path}: the name must end in .parquet or .jsonl")
    return _SINK_TYPES[output_path.suffix.lower()]


def _make_unique_name(name: str, used_names: Sequence[str]) -> str:
    return _make_unique_name(f"_{name}", used_names) if name in used_names else name


def _convert_to_json_cells(block: Array, field: OutputField) -> Any:
    return map(orjson.Fragment, block) if field.dtype == JSON_DTYPE else np.ascontiguousarray(block, field.dtype)


def _build_list_column(blocks: Sequence[Array], field: OutputField) -> pa.Array:
    """Variable-size lists, because some Parquet readers reject a null in a column of fixed-size lists."""
    values = np.concatenate(
        [np.empty(0, field.dtype), *(block.ravel().astype(field.dtype, copy=False) for block in blocks)]
    )
    column = pa.array(values, pa.string() if field.dtype == JSON_DTYPE else None)
    shapes = np.array([block.shape for block in blocks], np.int64).reshape(len(blocks), field.rank + 1)
    for axis in range(field.rank, 0, -1):
        lengths = np.repeat(shapes[:, axis], shapes[:, :axis].prod(axis=1))
        column = pa.ListArray.from_arrays(pa.array(np.concatenate([[0], lengths.cumsum()]), pa.int32()), column)
    return column
