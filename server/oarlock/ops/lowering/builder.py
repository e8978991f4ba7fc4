"""Builds an ONNX graph from the nodes that lowerings add."""

import functools
import itertools
from collections.abc import Callable, Hashable, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike, DTypeLike

from oarlock.ops.lowering import magnitude_bounds, partial_evaluation, schema
from oarlock.ops.lowering.value import LodSource, Node, Value
from oarlock.ops.types import SMALL, Shape, TensorType, Unsupported
from oarlock.program import Array, Op, Var

INT64_MAX = np.iinfo(np.int64).max
Sizes = Value | Sequence[int | Value]

ErrorFormatter = Callable[[int, int, int], str]  # (invalid value, low, high) to an error message


class RangeCheck(NamedTuple):
    """`extremes` is [min, max, low, high]; a run is rejected unless low <= min and max < high."""

    extremes: Value
    format_error: ErrorFormatter


def make_range_error_formatter(subject: str) -> ErrorFormatter:
    return lambda invalid_value, low, high: f"{subject} {invalid_value} is outside the range [{low}, {high})"


class Builder:
    """`g.Relu(x)` adds any ONNX node of opset 20; the lower-case methods are conveniences over those.

    Operands may be Values, arrays, numbers, lists of numbers (int64 if integral) or None for an omitted operand. Every
    result has a dtype and a rank. A result that can be evaluated at load, such as shape arithmetic, becomes a constant.
    """

    def __init__(self) -> None:
        self.nodes: list[Node] = []
        self.inputs: dict[str | LodSource, Value] = {}  # keyed by variable name, or by LoD source for LoD offsets
        self.checks: list[RangeCheck] = []
        self.op = Op("")  # the op being lowered
        self.declared: Callable[[str], Var | None] = lambda name: None  # a fallback: declarations are often wrong
        self.requires_exact_division = False
        self._constants: dict[Hashable, Value] = {}
        self._value_ids = itertools.count()

    def __getattr__(self, op_type: str) -> Callable[..., Value]:
        if not op_type[0].isupper():
            raise AttributeError(op_type)
        return functools.partial(self._add_single_output_node, op_type)

    def _add_single_output_node(self, op_type: str, *operands: Any, **attrs: Any) -> Value:
        return self.node(op_type, *operands, **attrs)[0]

    def node(
        self, op_type: str, *operands: Any, output_count: int = 1, result_shape: Shape | None = None, **attrs: Any
    ) -> list[Value]:
        """Add a node. `result_shape` is the shape of the first result, for cases that ONNX cannot infer."""
        while operands and operands[-1] is None:
            operands = operands[:-1]
        inputs = self._coerce_operands(op_type, operands)
        attrs = {name: value for name, value in attrs.items() if value is not None}
        types = [None if value is None else value.type for value in inputs]
        present_types = [tensor for tensor in types if tensor is not None]
        results = []
        for output_index, (dtype, inferred_shape) in enumerate(schema.infer_node(op_type, types, attrs, output_count)):
            explicit_shape = result_shape if output_index == 0 else None
            shape = (
                partial_evaluation.refine_shape(op_type, types, attrs, inferred_shape)
                if explicit_shape is None
                else tuple(explicit_shape)
            )
            if shape is None:
                raise Unsupported(f"the output rank of {op_type} depends on run-time data")
            if any(dim is not None and dim < 0 for dim in shape):
                raise Unsupported(f"the output shape of {op_type} has a negative dimension: {list(shape)}")
            results.append(
                TensorType(
                    dtype,
                    shape,
                    bound=magnitude_bounds.compute_result_bound(op_type, present_types, attrs, output_index),
                )
            )
        if (
            output_count == 1
            and (elements := partial_evaluation.evaluate_node(op_type, types, attrs, results[0])) is not None
        ):
            data, known_mask = elements
            if known_mask.all():
                return [self.constant(data)]
            results = [replace(results[0], data=data, known_mask=np.broadcast_to(known_mask, data.shape))]
        values = tuple(map(self.make_value, results))
        self.nodes.append(Node(op_type, inputs, values, attrs, self.op.label))
        return list(values)

    def make_value(self, tensor: TensorType) -> Value:
        return Value(self, f"v{next(self._value_ids)}", tensor)

    def _coerce_operands(self, op_type: str, operands: Sequence[Any]) -> tuple[Value | None, ...]:
        if all(type(operand) is Value for operand in operands):
            return tuple(operands)
        type_variables = [schema.get_type_variable(op_type, index) for index in range(len(operands))]
        dtypes = {
            name: operand.dtype
            for name, operand in zip(type_variables, operands, strict=True)
            if type(operand) is Value
        }
        return tuple(
            operand if operand is None or type(operand) is Value else self.constant(operand, dtypes.get(name))
            for name, operand in zip(type_variables, operands, strict=True)
        )

    def input(self, variable: str, tensor: TensorType) -> Value:
        """The value of an external variable: a constant if its data is known, otherwise a graph input."""
        if tensor.const is not None:
            return self._intern_constant(tensor.const, tensor)
        self.inputs[variable] = Value(self, f"in{len(self.inputs)}", tensor, LodSource(variable))
        return self.inputs[variable]

    def constant(self, data: ArrayLike, dtype: DTypeLike | None = None) -> Value:
        """By default, Python floats become float32 and Python integers int64."""
        with np.errstate(over="ignore", invalid="ignore"):
            array = np.asarray(data) if dtype is None else np.asarray(data).astype(dtype, copy=False)
        if dtype is None and array.dtype == np.float64 and not isinstance(data, np.ndarray | np.generic):
            array = array.astype(np.float32 if array.size else np.int64)
        return self._intern_constant(array)

    def _intern_constant(self, array: Array, tensor: TensorType | None = None) -> Value:
        key = (array.dtype, array.shape, array.tobytes() if array.size <= SMALL else id(array))
        if key not in self._constants:
            self._constants[key] = Value(self, f"c{len(self._constants)}", tensor or TensorType.constant(array))
        return self._constants[key]

    def cast(self, x: Value | ArrayLike, dtype: DTypeLike) -> Value:
        """A tensor or a number, as a tensor of `dtype`."""
        if not isinstance(x, Value):
            return self.constant(x, dtype)
        if x.dtype == dtype:
            return x
        return self.Cast(x, to=schema.get_element_type(np.dtype(dtype)))

    def like(self, x: Value, other: Value | ArrayLike) -> Value:
        return self.cast(other, x.dtype)

    def as_size(self, x: Value) -> Value:
        """`x` as int64, assumed to be at most MAX_DIMENSION, so that the op can run on oneDNN."""
        if x.const is None and x.dtype.kind == "f":
            x = replace(x, type=replace(x.type, bound=magnitude_bounds.MAX_DIMENSION))
        return self.cast(x, np.int64)

    def ints(self, items: Sizes) -> Value:
        """Numbers and integer tensors, concatenated into one int64 vector."""
        if isinstance(items, Value):
            return self.flatten(self.cast(items, np.int64))
        if not any(isinstance(item, Value) for item in items):
            return self.constant(np.array(items, np.int64))
        parts = [self.ints(item if isinstance(item, Value) else [item]) for item in items]
        parts = [part for part in parts if part.shape != (0,)] or parts[:1]
        return parts[0] if len(parts) == 1 else self.Concat(*parts, axis=0)

    def dims(self, x: Value, start: int = 0, end: int | None = None) -> Value:
        """`x.shape[start:end]` as an int64 vector."""
        start, end, _ = slice(start, end).indices(x.rank)
        return self.ints([]) if start >= end else self.Shape(x, start=start, end=end)

    def dim(self, x: Value, axis: int) -> Value:
        """`x.shape[axis]` as an int64 vector of one element."""
        return self.dims(x, axis % x.rank, axis % x.rank + 1)

    def reshape(self, x: Value, shape: Sizes, *, copy_zeros: bool = False) -> Value:
        """A 0 in `shape` is a literal zero or, with `copy_zeros`, the size of `x` on that axis."""
        target = self.ints(shape)
        if target.const is not None and tuple(target.const.tolist()) == x.shape:
            return x
        if target.shape == (0,):  # the oneDNN engine does not support empty operands
            return self.squeeze(x, *range(x.rank))
        # ONNX forbids -1 with `allowzero`; with a literal zero, the -1 could not be inferred anyway.
        has_inferred_dimension = target.type.data is not None and -1 in target.type.data
        return self.Reshape(x, target, allowzero=not (copy_zeros or has_inferred_dimension))

    def flatten(self, x: Value) -> Value:
        return x if x.rank == 1 else self.reshape(x, [-1 if x.type.size is None else x.type.size])

    def scalar(self, x: Value) -> Value:
        """`x`, which has one element, reshaped to rank 0."""
        return self.reshape(x, [])

    def unsqueeze(self, x: Value, *axes: int) -> Value:
        return self.Unsqueeze(x, list(axes)) if axes else x

    def squeeze(self, x: Value, *axes: int) -> Value:
        return self.Squeeze(x, list(axes)) if axes else x

    def transpose(self, x: Value, order: Sequence[int]) -> Value:
        order = [axis % x.rank for axis in order]
        return x if order == list(range(x.rank)) else self.Transpose(x, perm=order)

    def move_axis(self, x: Value, source: int, destination: int) -> Value:
        order = [axis for axis in range(x.rank) if axis != source % x.rank]
        order.insert(destination % x.rank, source)
        return self.transpose(x, order)

    def slice(self, x: Value, axis: int, start: int | Value = 0, end: int | Value = INT64_MAX) -> Value:
        return self.Slice(x, self.ints([start]), self.ints([end]), [axis])

    def full(self, shape: Sizes, value: Value | float, dtype: DTypeLike) -> Value:
        fill = self.cast(value, dtype)
        if fill.const is None:
            return self.Expand(self.scalar(fill), self.ints(shape))
        return self.ConstantOfShape(self.ints(shape), value=fill.const.reshape(1))

    def arange(self, count: Value | int) -> Value:
        """`range(count)` as an int64 vector."""
        return self.Range(0, self.scalar(self.ints([count])), 1)

    def offsets(self, x: Value) -> Value:
        """The innermost LoD level of `x` as an int64 vector. A run in which `x` has no LoD is rejected."""
        if x.lod is None:
            raise Unsupported("the input must have a LoD, but the op that produces it propagates none")
        if x.lod not in self.inputs:
            tensor = TensorType(np.dtype(np.int64), (None,), bound=magnitude_bounds.MAX_DIMENSION)
            self.inputs[x.lod] = Value(self, f"in{len(self.inputs)}", tensor)
        return self.inputs[x.lod]

    def check_range(self, indexes: Value, low: Value | int, high: Value | int, subject: str) -> Value:
        """Reject a run unless `low <= indexes < high`. Returns the indexes as int64, clipped to that range.

        The check is evaluated after the graph has run. Without it, OpenVINO returns zeros for an out-of-range index and
        ONNX Runtime wraps a negative one.
        """
        return self._add_range_check(indexes, low, high, make_range_error_formatter(f"{self.op.label}: {subject}"))

    def reject_if(self, condition: Value, reason: str) -> None:
        """Reject a run in which any element of `condition` is true."""
        message = f"{self.op.label}: {reason}"
        self._add_range_check(condition, 0, 1, lambda *_: message)

    def _add_range_check(
        self, indexes: Value, low: Value | int, high: Value | int, format_error: ErrorFormatter
    ) -> Value:
        indexes, low, high = self.cast(indexes, np.int64), self.ints([low]), self.ints([high])
        is_constant = indexes.const is not None and low.const is not None and high.const is not None
        if is_constant and np.all((low.const <= indexes.const) & (indexes.const < high.const)):  # type: ignore[operator]
            return indexes
        flat = self.flatten(indexes)
        extremes = self.Concat(self.ReduceMin(flat), self.ReduceMax(flat), low, high, axis=0)
        self.checks.append(RangeCheck(extremes, format_error))
        return self.Clip(indexes, self.scalar(low), self.scalar(high - 1))
