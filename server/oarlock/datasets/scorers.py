"""Runs rows through a model or a pipeline. Local runs and Ray share this code."""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NamedTuple, TypeAlias

import numpy as np
import orjson
import pyarrow as pa

from oarlock.datasets.cells import has_batch_axis, slice_batch, stack_cells
from oarlock.datasets.files import escape_non_utf8
from oarlock.datasets.sources import IMAGE_COLUMN, InputRows, floor_power_of_two
from oarlock.pipelines import Pipeline
from oarlock.program import Array, LoDTensor, Tensor, VarKind
from oarlock.runtime import Model, TensorSpec
from oarlock_client.errors import InvalidArgumentError, OarlockError

JSON_DTYPE = np.dtype(object)  # of a column of encoded JSON documents

_MAX_BATCH_BYTES = 4 << 20  # of live tensors in a run; a larger batch exceeds the core's cache
_MAX_BATCH_ROWS = 256

# Ascending row indexes, and for each field an array with those rows' cells along its first axis.
RowGroup: TypeAlias = tuple[Sequence[int], list[Array]]


class OutputField(NamedTuple):
    name: str
    dtype: np.dtype[Any]
    rank: int


@dataclass
class ScoredRows:
    keys: list[str]
    errors: dict[int, str]  # by row index
    groups: list[RowGroup] = field(default_factory=list)


class Scorer:
    """May be called from many threads."""

    fields: Sequence[OutputField]

    def score_rows(self, rows: InputRows) -> ScoredRows:
        raise NotImplementedError


class PipelineScorer(Scorer):
    column_names = (IMAGE_COLUMN,)
    fields = (OutputField("result", JSON_DTYPE, 0),)

    def __init__(self, pipeline: Pipeline) -> None:
        self._pipeline = pipeline

    def score_rows(self, rows: InputRows) -> ScoredRows:
        scored, column = ScoredRows(rows.keys, dict(rows.errors)), rows.columns[IMAGE_COLUMN]
        for index, cell in enumerate(column.to_pylist() if isinstance(column, pa.Array) else column):
            if index not in scored.errors:
                try:
                    result = self._pipeline.predict(_resolve_image(cell, rows.base_directory))
                    scored.groups.append(([index], [np.array([orjson.dumps(result)], JSON_DTYPE)]))
                except OarlockError as error:
                    scored.errors[index] = escape_non_utf8(str(error))
        return scored


class ModelScorer(Scorer):
    def __init__(self, model: Model, fetch: Sequence[str] | None, batch_size: int | None) -> None:
        output_specs = {spec.name: spec for spec in model.outputs}
        if unknown_names := [name for name in fetch or () if name not in output_specs]:
            raise InvalidArgumentError(
                f"the model has no output {unknown_names[0]!r}; its outputs are {list(output_specs)}"
            )
        self._model, self._batch_size = model, batch_size
        self._outputs = [output_specs[name] for name in dict.fromkeys(fetch or output_specs)]
        for spec in (*model.inputs, *self._outputs):
            if spec.kind is not VarKind.TENSOR or spec.dtype.kind == "c":
                raise InvalidArgumentError(f"{spec.name!r} is not a tensor of real numbers, so it cannot be a column")
        if not model.inputs:
            raise InvalidArgumentError("the model has no inputs, so it cannot run on a data set")
        self._fetch = None if len(self._outputs) == len(output_specs) else [spec.name for spec in self._outputs]
        self._are_rows_independent = model.are_rows_independent
        self._nested_lod_outputs = [spec.name for spec in self._outputs if spec.lod_level > 1]
        takes_sequences = any(spec.lod_level for spec in model.inputs) and not self._nested_lod_outputs
        can_batch_sequences = takes_sequences and (batch_size is not None or model.sequence_row_sources is not None)
        self._can_batch = self._are_rows_independent or can_batch_sequences
        self._can_batch &= all(spec.shape[:1] == (-1,) for spec in model.inputs)
        self.fields = [
            OutputField(spec.name, _get_storage_dtype(spec), len(spec.shape) - self._are_rows_independent)
            for spec in self._outputs
        ]
        self.fields += [OutputField(f"{name}.lod", JSON_DTYPE, 0) for name in self._nested_lod_outputs]

    def score_rows(self, rows: InputRows) -> ScoredRows:
        scored = ScoredRows(rows.keys, dict(rows.errors))
        for indexes, tensors in self._group_by_shape(rows, scored.errors):
            batch_size = self._choose_batch_size(tensors, len(indexes))
            for start in range(0, len(indexes), batch_size):
                self._run_batch(indexes, tensors, start, min(start + batch_size, len(indexes)), scored)
        return scored

    def _group_by_shape(
        self, rows: InputRows, errors: dict[int, str]
    ) -> Iterator[tuple[Sequence[int], dict[str, Tensor]]]:
        """Invalid rows are added to `errors`. Only a column that fails to stack as a whole is examined row by row."""
        inputs, all_indexes = self._model.inputs, range(len(rows.keys))
        if not (valid_indexes := [index for index in all_indexes if index not in errors] if errors else all_indexes):
            return
        tensors = _stack_uniform_columns(rows, valid_indexes, inputs)
        if not (ragged_inputs := [spec for spec in inputs if spec.name not in tensors]):
            yield valid_indexes, tensors
            return
        indexes_by_shapes = defaultdict(list)
        for index in valid_indexes:
            try:
                shapes = tuple(_stack_column(rows, [index], spec).shape[1:] for spec in ragged_inputs)
                indexes_by_shapes[shapes].append(index)
            except InvalidArgumentError as error:
                errors[index] = str(error)
        for indexes in indexes_by_shapes.values():
            if len(tensors := _stack_uniform_columns(rows, indexes, inputs)) == len(inputs):
                yield indexes, tensors
            else:  # the cells have one shape but different encodings, such as flat and nested lists
                for index in indexes:
                    yield [index], {spec.name: _stack_column(rows, [index], spec) for spec in inputs}

    def _slice_feeds(self, tensors: Mapping[str, Tensor], start: int, stop: int) -> dict[str, Tensor]:
        feeds = {name: slice_batch(tensor, start, stop) for name, tensor in tensors.items()}
        unbatched_names = [spec.name for spec in self._model.inputs if not has_batch_axis(spec)]
        return feeds | {name: np.asarray(feeds[name])[0, ...] for name in unbatched_names}

    def _choose_batch_size(self, tensors: Mapping[str, Tensor], row_count: int) -> int:
        if not self._can_batch or row_count == 1:
            return 1
        if self._batch_size:
            return self._batch_size
        bytes_per_row = self._model.estimate_bytes(self._slice_feeds(tensors, 0, 1))
        return floor_power_of_two(min(_MAX_BATCH_BYTES / max(bytes_per_row, 1), _MAX_BATCH_ROWS))

    def _run_batch(
        self, indexes: Sequence[int], tensors: Mapping[str, Tensor], start: int, stop: int, scored: ScoredRows
    ) -> None:
        """A batch that fails is bisected until the failing rows are isolated."""
        try:
            outputs = self._model.run(self._slice_feeds(tensors, start, stop), self._fetch, single_threaded=True)
            scored.groups += self._split_outputs(outputs, indexes[start:stop])
        except OarlockError as error:
            if stop - start == 1:
                scored.errors[indexes[start]] = str(error)
            else:
                self._run_batch(indexes, tensors, start, (start + stop) // 2, scored)
                self._run_batch(indexes, tensors, (start + stop) // 2, stop, scored)

    def _split_outputs(self, outputs: Mapping[str, Tensor], indexes: Sequence[int]) -> list[RowGroup]:
        tensors = [outputs[spec.name] for spec in self._outputs]
        if self._are_rows_independent:
            return [(indexes, [np.asarray(tensor) for tensor in tensors])]
        for spec, tensor in zip(self._outputs, tensors, strict=True):
            if len(tensor.shape) != len(spec.shape):
                raise InvalidArgumentError(f"{spec.name!r} has shape {list(tensor.shape)}, but its column is {spec}")
        if len(indexes) == 1:
            lods = [orjson.dumps(getattr(outputs[name], "lod", [])) for name in self._nested_lod_outputs]
            lod_cells = [np.array([lod], JSON_DTYPE) for lod in lods]
            return [(indexes, [np.asarray(tensor)[None] for tensor in tensors] + lod_cells)]
        sources = self._model.sequence_row_sources or {}
        is_lod_missing = any(sources.get(name) and not isinstance(value, LoDTensor) for name, value in outputs.items())
        if is_lod_missing or any(_get_batch_size(tensor) != len(indexes) for tensor in tensors):
            raise InvalidArgumentError("an output has neither a row nor a sequence for each row of the batch")
        return [
            ([index], [np.asarray(slice_batch(tensor, position, position + 1))[None] for tensor in tensors])
            for position, index in enumerate(indexes)
        ]


def _get_batch_size(tensor: Tensor) -> int:
    if isinstance(tensor, LoDTensor) and tensor.lod:
        return len(tensor.lod[0]) - 1
    return tensor.shape[0] if tensor.shape else 0


def _get_storage_dtype(spec: TensorSpec) -> np.dtype[Any]:
    """Few Parquet readers support 16-bit floats."""
    return spec.dtype if spec.dtype.kind in "biu" or spec.dtype == np.float64 else np.dtype(np.float32)


def _stack_column(rows: InputRows, indexes: Sequence[int], spec: TensorSpec) -> Tensor:
    column = rows.columns[spec.name]
    if indexes[-1] - indexes[0] + 1 == len(indexes):
        return stack_cells(column[indexes[0] : indexes[-1] + 1], spec)
    return stack_cells(column.take(indexes) if isinstance(column, pa.Array) else [column[i] for i in indexes], spec)


def _stack_uniform_columns(rows: InputRows, indexes: Sequence[int], specs: Sequence[TensorSpec]) -> dict[str, Tensor]:
    """Omits each column that has an invalid cell or cells of different shapes."""
    tensors = {}
    for spec in specs:
        with suppress(InvalidArgumentError):
            tensors[spec.name] = _stack_column(rows, indexes, spec)
    return tensors


def _resolve_image(cell: Any, base_directory: Path) -> bytes | Path:
    """`cell` is a file's bytes, its path, or Hugging Face's record of the two."""
    if isinstance(cell, dict):
        cell = cell.get("bytes") or cell.get("path")
    if isinstance(cell, bytes):
        return cell
    if not isinstance(cell, str) or "\0" in cell:
        raise InvalidArgumentError(f"column {IMAGE_COLUMN!r}: expected a file's path or its bytes, got {cell!r:.80}")
    return base_directory / cell
