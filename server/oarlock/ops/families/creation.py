"""Ops that create a tensor from attributes and shapes."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from oarlock.ops import Builder, Ints, Scalar, Unsupported, Value, lowers
from oarlock.ops.families.numeric import widen_dtype
from oarlock.program import dtype_of

FLOAT32, INT64 = 5, 3  # Paddle's dtype codes
SHAPE_OPERANDS = {"shape": ["ShapeTensor", "ShapeTensorList"]}


def _parse_fill_value(value: Scalar, str_value: str) -> Scalar:
    """`value` is saved as a float32, so `str_value`, if present, holds the exact number."""
    if isinstance(value, Value) or not str_value:
        return value
    if str_value in ("True", "False"):
        return str_value == "True"
    return int(str_value) if str_value.lstrip("-").isdigit() else float(str_value)


@lowers("fill_constant", operands=SHAPE_OPERANDS, lod=None)
def fill_constant(
    g: Builder,
    value_tensor: Value | None = None,
    *,
    shape: Ints = (),
    value: Scalar = 0.0,
    str_value: str = "",
    dtype: int = FLOAT32,
) -> Value:
    return g.full(shape, value_tensor or _parse_fill_value(value, str_value), dtype_of(dtype))


@lowers("empty", operands=SHAPE_OPERANDS, lod=None)
def empty(g: Builder, *, shape: Ints = (), dtype: int = FLOAT32) -> Value:
    """Returns zeros, so that a request cannot read memory left by another request."""
    return g.full(shape, 0, dtype_of(dtype))


@lowers("fill_any_like", "fill_zeros_like", "fill_zeros_like2", "fill_any", ignores=["value_int"])
def lower_fill_like(g: Builder, x: Value, *, value: Scalar = 0.0, value_float: float = 0.0, dtype: int = -1) -> Value:
    return g.full(g.dims(x), value_float or value, dtype_of(dtype) if dtype >= 0 else x.dtype)


@lowers("fill_constant_batch_size_like", lod=None)
def fill_constant_batch_size_like(
    g: Builder,
    input: Value,
    *,
    shape: Sequence[int],
    input_dim_idx: int = 0,
    output_dim_idx: int = 0,
    value: float = 0.0,
    str_value: str = "",
    dtype: int = FLOAT32,
) -> Value:
    sizes: list[int | Value] = list(shape)
    declared = g.declared(g.op.inputs["Input"][0])
    counts_sequences = input_dim_idx == 0 and declared is not None and declared.lod_level > 0
    sizes[output_dim_idx] = g.dims(g.offsets(input)) - 1 if counts_sequences else g.dim(input, input_dim_idx)
    return g.full(sizes, _parse_fill_value(value, str_value), dtype_of(dtype))


@lowers("assign_value")
def assign_value(
    g: Builder,
    *,
    shape: Sequence[int],
    dtype: int,
    values: Any = None,
    bool_values: Any = None,
    fp32_values: Any = None,
    fp64_values: Any = None,
    int32_values: Any = None,
    int64_values: Any = None,
) -> Value:
    elements = values or bool_values or fp32_values or fp64_values or int32_values or int64_values or []
    return g.constant(np.array(elements, dtype_of(dtype)).reshape(shape))


@lowers("fill")
def fill(g: Builder, *, value: Sequence[float], shape: Sequence[int], dtype: int = FLOAT32) -> Value:
    return g.constant(np.reshape(value, shape), dtype_of(dtype))


@lowers("range", lod=None)
def range_(g: Builder, start: Value, end: Value, step: Value) -> Value:
    return g.like(start, g.Range(*(g.scalar(widen_dtype(g, g.like(start, operand))) for operand in (start, end, step))))


@lowers("range_v2", lod=None)
def range_v2(g: Builder, start: Value, end: Value, step: Value) -> Value:
    start, end, step = (g.scalar(operand) for operand in (start, end, step))
    return start + g.like(start, g.arange(g.cast((end - start) / step, np.int64) + 1)) * step


def _compute_linspace(g: Builder, start: Value, stop: Value, num: Value, dtype: np.dtype[Any]) -> Value:
    """Each half is computed from its nearer endpoint, so that both endpoints are exact."""
    float_dtype = np.float32 if dtype == np.float32 else np.float64
    start, stop = (g.cast(g.cast(g.scalar(operand), dtype), float_dtype) for operand in (start, stop))
    indexes, last_index = g.cast(g.arange(num), float_dtype), g.cast(g.scalar(num), float_dtype) - 1
    step = (stop - start) / g.Max(last_index, 1)
    return g.Where(indexes * 2 < g.Max(last_index, 1), start + indexes * step, stop - (last_index - indexes) * step)


@lowers("linspace", lod=None)
def linspace(g: Builder, start: Value, stop: Value, num: Value, *, dtype: int = -1) -> Value:
    output_dtype = dtype_of(dtype) if dtype >= 0 else start.dtype
    return g.cast(_compute_linspace(g, start, stop, num, output_dtype), output_dtype)


@lowers("logspace", lod=None)
def logspace(g: Builder, start: Value, stop: Value, num: Value, base: Value, *, dtype: int = FLOAT32) -> Value:
    exponents = _compute_linspace(g, start, stop, num, dtype_of(dtype))
    return g.cast(g.Pow(g.like(exponents, g.cast(g.scalar(base), dtype_of(dtype))), exponents), dtype_of(dtype))


@lowers("eye", lod=None)
def eye(g: Builder, *, num_rows: int | Value, num_columns: int | Value = -1, dtype: int = FLOAT32) -> Value:
    columns = g.arange(num_rows if num_columns == -1 else num_columns)
    return g.cast(g.Equal(g.unsqueeze(g.arange(num_rows), 1), columns), dtype_of(dtype))


@lowers("one_hot", "one_hot_v2", operands={"depth": ["depth_tensor"]})
def one_hot(
    g: Builder, x: Value, *, depth: int | Value = -1, dtype: int = FLOAT32, allow_out_of_range: bool = False
) -> Value:
    if not isinstance(depth, Value) and depth < 0:
        raise Unsupported(f"depth must be non-negative or supplied as depth_tensor, got {depth}")
    ids = g.cast(x, np.int64) if allow_out_of_range else g.check_range(x, 0, depth, "class id")
    if g.op.type == "one_hot_v2":  # v1 replaces a last axis of size 1 instead
        ids = g.unsqueeze(ids, x.rank)
    return g.cast(g.Equal(ids, g.arange(depth)), dtype_of(dtype))


@lowers("meshgrid", lod=None)
def meshgrid(g: Builder, x: list[Value]) -> list[Value]:
    vectors = [g.flatten(operand) for operand in x]
    shape = g.ints([g.dims(vector) for vector in vectors])
    axes = set(range(len(vectors)))
    return [g.Expand(g.unsqueeze(vector, *sorted(axes - {axis})), shape) for axis, vector in enumerate(vectors)]
