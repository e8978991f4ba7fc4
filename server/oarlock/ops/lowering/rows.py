"""Proves that row i of each output depends only on row i of the inputs, so that requests can be batched.

Each value is in one of three states: *unbatched* (independent of the batch); *batched* along one axis, with each row
computed from the same row of the inputs; or a small *shape vector* in which some elements are the batch size. The proof
fails at a node that has no rule here, or whose rule finds a cross-row dependency.
"""

from collections.abc import Sequence
from typing import TypeAlias

import numpy as np

from oarlock.ops.lowering import partial_evaluation
from oarlock.ops.lowering.builder import Builder
from oarlock.ops.lowering.export import needed_nodes
from oarlock.ops.lowering.value import Node, Value
from oarlock.ops.types import SMALL
from oarlock.program import Array

# None for an unbatched value, the batch axis, or a tag for each element of a shape vector.
BatchState: TypeAlias = int | Array | None
_UNBATCHED, _BATCH_SIZE, _TAINTED = 0, 1, 2

_ELEMENTWISE_NODES = {
    *("Abs", "Acos", "Acosh", "Asin", "Asinh", "Atan", "Atanh", "Cast", "Ceil", "Celu", "Clip", "Cos", "Cosh", "Elu"),
    *("Erf", "Exp", "Floor", "Gelu", "HardSigmoid", "HardSwish", "Identity", "IsInf", "IsNaN", "LeakyRelu", "Log"),
    *("Mish", "Neg", "Not", "Reciprocal", "Relu", "Round", "Selu", "Sigmoid", "Sign", "Sin", "Sinh", "Softplus"),
    *("Softsign", "Sqrt", "Tan", "Tanh", "ThresholdedRelu", "Add", "And", "Div", "Equal", "Greater", "GreaterOrEqual"),
    *("Less", "LessOrEqual", "Max", "Min", "Mod", "Mul", "Or", "Pow", "PRelu", "Sub", "Sum", "Where", "Xor"),
}
_PER_IMAGE_NODES = {
    *("AveragePool", "BatchNormalization", "Conv", "ConvTranspose", "DepthToSpace", "GlobalAveragePool"),
    *("GlobalMaxPool", "InstanceNormalization", "LRN", "MaxPool", "SpaceToDepth"),
}
_DEFAULT_AXIS_BY_NODE = {"LogSoftmax": -1, "Softmax": -1, "Split": 0, "TopK": -1}


class _CrossRowDependency(Exception):
    """An output row may depend on another row of the inputs."""


def are_rows_independent(builder: Builder, outputs: Sequence[Value]) -> bool:
    """Assumes that the batch axis of every graph input is 0."""
    states: dict[str, BatchState] = {value.name: 0 for value in builder.inputs.values()}
    try:
        for node in needed_nodes(builder, outputs):
            input_states = [None if value is None else states.get(value.name) for value in node.inputs]
            if any(state is not None for state in input_states):
                states.update(
                    zip((value.name for value in node.outputs), _propagate_states(node, input_states), strict=True)
                )
    except _CrossRowDependency:
        return False
    return all(type(state := states.get(value.name)) is int and state == 0 for value in outputs)


def _require_condition(condition: object) -> None:
    if not condition:
        raise _CrossRowDependency


def _propagate_states(node: Node, input_states: list[BatchState]) -> Sequence[BatchState]:
    if node.op_type in ("GRU", "LSTM", "RNN"):  # X is [steps, batch, ...]; Y is [steps, directions, batch, ...]
        pairs = zip(node.inputs, input_states, (1, None, None, None, 0, 1, 1, None), strict=False)
        _require_condition(
            all(value is None or _has_batch_axis(state, axis) for value, state, axis in pairs)
            and not node.attrs.get("layout")
        )
        return [2, 1, 1][: len(node.outputs)]
    if node.op_type in ("Expand", "ConstantOfShape"):
        state: BatchState = _propagate_expand(node, input_states)
    elif all(type(state) is not int for state in input_states):
        state = _propagate_size_tags(node, input_states)
    elif node.op_type in _ELEMENTWISE_NODES:
        state = _propagate_broadcast(node, input_states)
    elif node.op_type in ("Concat", "Gather", "GridSample", "MatMul", "Reshape", "Resize"):
        state = _propagate_multi_operand(node, input_states)
    else:
        axis, *other_states = input_states
        _require_condition(type(axis) is int and all(other is None for other in other_states))
        state = _propagate_first_operand(node, int(axis))  # type: ignore[arg-type]
    return [state] * len(node.outputs)


def _has_batch_axis(state: BatchState, axis: int | None) -> bool:
    return not isinstance(state, np.ndarray) and state == axis


def _get_operand(node: Node, index: int) -> Value:
    value = node.inputs[index] if index < len(node.inputs) else None
    if value is None:
        raise _CrossRowDependency
    return value


def _get_constant_operand(node: Node, index: int) -> list[int]:
    data = _get_operand(node, index).const
    if data is None:
        raise _CrossRowDependency
    return data.ravel().tolist()


def _get_tags(value: Value, state: BatchState) -> Array:
    _require_condition(type(state) is not int and value.type.size is not None and value.type.size <= SMALL)
    return state if isinstance(state, np.ndarray) else np.full([dim or 0 for dim in value.shape], _UNBATCHED)


def _propagate_size_tags(node: Node, input_states: list[BatchState]) -> BatchState:
    """Shape arithmetic may rearrange the batch size. Any other element computed from it is tainted."""
    tags = [
        _get_tags(value, state) for value, state in zip(node.inputs, input_states, strict=True) if value is not None
    ]
    shape = _get_tags(node.outputs[0], None).shape
    types = [None if value is None else value.type for value in node.inputs]
    rearrange = partial_evaluation.make_rearrange_function(node.op_type, types, node.attrs, shape)
    if node.op_type == "Concat":
        result = np.concatenate(tags, node.attrs["axis"])
    elif node.op_type == "Cast" and node.outputs[0].dtype in (np.int32, np.int64):
        result = tags[0]
    elif rearrange is not None and not any(operand_tags.any() for operand_tags in tags[1:]):
        result = np.asarray(rearrange(tags[0]))
    elif node.op_type in _ELEMENTWISE_NODES:
        result = np.where(sum(tags) > 0, _TAINTED, _UNBATCHED)
    else:
        result = np.full(shape, _TAINTED)
    return result if result.any() else None


def _find_batch_size_index(node: Node, index: int, state: BatchState) -> int | None:
    """The index of the batch size in a shape vector, which must have no other batch-dependent element."""
    tags = _get_tags(_get_operand(node, index), state).ravel().tolist()
    _require_condition(_TAINTED not in tags and tags.count(_BATCH_SIZE) <= 1)
    return tags.index(_BATCH_SIZE) if _BATCH_SIZE in tags else None


def _propagate_expand(node: Node, input_states: list[BatchState]) -> BatchState:
    sizes_index, rank = len(input_states) - 1, node.outputs[0].rank
    sizes = _get_operand(node, sizes_index)
    batch_size_index = _find_batch_size_index(node, sizes_index, input_states[sizes_index])
    if node.op_type == "ConstantOfShape":
        return batch_size_index
    source = _get_operand(node, 0)
    _require_condition(not isinstance(input_states[0], np.ndarray))
    if input_states[0] is None:
        _require_condition(batch_size_index is not None)
        axis = rank - (sizes.type.size or 0) + (batch_size_index or 0)
        _require_condition(axis < rank - source.rank or source.shape[axis - rank] == 1)
        return axis
    axis = int(input_states[0]) + rank - source.rank
    index = axis - rank + (sizes.type.size or 0)
    _require_condition(
        batch_size_index == index or (batch_size_index is None and (index < 0 or _get_known_sizes(sizes)[index] == 1))
    )
    return axis


def _get_known_sizes(sizes: Value) -> tuple[int | None, ...]:
    return partial_evaluation.get_known_sizes(sizes.type) or ()


def _propagate_broadcast(node: Node, input_states: list[BatchState]) -> int:
    """Batched operands must share one batch axis, counted from the end; the others must have size 1 on it."""
    pairs = [(value, state) for value, state in zip(node.inputs, input_states, strict=True) if value is not None]
    _require_condition(not any(isinstance(state, np.ndarray) for _, state in pairs))
    axis, *other_axes = {int(state) - value.rank for value, state in pairs if state is not None}
    _require_condition(
        not other_axes
        and all(state is not None or value.rank < -axis or value.shape[axis] == 1 for value, state in pairs)
    )
    return node.outputs[0].rank + axis


def _propagate_multi_operand(node: Node, input_states: list[BatchState]) -> int:
    """Nodes in which more than the first operand may depend on the batch."""
    first, rank = _get_operand(node, 0), node.outputs[0].rank
    match node.op_type, input_states:
        case "Concat", [int(axis), *other_states]:
            _require_condition(
                all(_has_batch_axis(state, axis) for state in other_states) and node.attrs["axis"] % rank != axis
            )
            return axis
        case "Gather", [None, int(axis)]:
            return node.attrs.get("axis", 0) % first.rank + axis
        case "Gather", [int(axis), None]:
            gather_axis = node.attrs.get("axis", 0) % first.rank
            _require_condition(gather_axis != axis)
            return axis if axis < gather_axis else axis + rank - first.rank
        case "GridSample", [int(0), int(0)]:
            return 0
        case "MatMul", [int(axis), None] if _get_operand(node, 1).rank == 2:
            _require_condition(axis < first.rank - 1)
            return axis
        case "MatMul", _:
            _require_condition(
                min(first.rank, _get_operand(node, 1).rank) >= 2
                and (axis := _propagate_broadcast(node, input_states)) < rank - 2
            )
            return axis
        case "Reshape", [int(0), sizes]:
            batch_size_index, target = _find_batch_size_index(node, 1, sizes), _get_known_sizes(_get_operand(node, 1))
            row_shape, new_row_shape = first.shape[1:], node.outputs[0].shape[1:]
            copies_batch_size = target[:1] == (0,) and not node.attrs.get("allowzero")
            infers_batch_size = (
                target[:1] == (-1,)
                and None not in row_shape + new_row_shape
                and np.prod(row_shape) == np.prod(new_row_shape)  # type: ignore[arg-type]
            )
            _require_condition(
                batch_size_index == 0 or (batch_size_index is None and (copies_batch_size or infers_batch_size))
            )
            return 0
        case "Resize", [int(0), None, None]:
            _require_condition("axes" not in node.attrs and _get_known_sizes(_get_operand(node, 2))[:1] == (1,))
            return 0
        case "Resize", [int(0), None, None, sizes]:
            is_spatial_only = "axes" in node.attrs and all(axis % rank for axis in node.attrs["axes"])
            _require_condition(
                sizes is None
                if is_spatial_only
                else "axes" not in node.attrs and _find_batch_size_index(node, 3, sizes) == 0
            )
            return 0
    raise _CrossRowDependency


def _propagate_first_operand(node: Node, axis: int) -> BatchState:
    """Nodes whose first operand is batched on `axis` and whose other operands are unbatched."""
    op_type, attrs, rank = node.op_type, node.attrs, _get_operand(node, 0).rank

    def require_other_axes(axes: Sequence[int]) -> list[int]:
        normalised_axes = [other % rank for other in axes]
        _require_condition(normalised_axes and axis not in normalised_axes)
        return normalised_axes

    def get_axis_after_removing(axes: Sequence[int]) -> int:
        return axis - sum(other < axis for other in require_other_axes(axes))

    if op_type == "Shape":
        tags = (np.arange(rank) == axis)[attrs.get("start", 0) : attrs.get("end")] * _BATCH_SIZE
        return tags if tags.any() else None
    if op_type == "Transpose":
        return attrs["perm"].index(axis)
    if op_type == "Squeeze":
        return get_axis_after_removing(_get_constant_operand(node, 1))
    if op_type == "Unsqueeze":
        added_axes = {other % node.outputs[0].rank for other in _get_constant_operand(node, 1)}
        return [other for other in range(node.outputs[0].rank) if other not in added_axes][axis]
    if op_type.startswith("Reduce") or op_type in ("ArgMax", "ArgMin"):
        axes = _get_constant_operand(node, 1) if op_type.startswith("Reduce") else [attrs.get("axis", 0)]
        reduced_axis = get_axis_after_removing(axes)
        return axis if attrs.get("keepdims", 1) else reduced_axis
    if op_type in _PER_IMAGE_NODES:
        _require_condition(axis == 0 and len(node.outputs) == 1)
    elif op_type in _DEFAULT_AXIS_BY_NODE:
        require_other_axes([attrs.get("axis", _DEFAULT_AXIS_BY_NODE[op_type])])
    elif op_type in ("CumSum", "Slice"):
        require_other_axes(_get_constant_operand(node, 1 if op_type == "CumSum" else 3))
    elif op_type == "LayerNormalization":
        _require_condition(axis < attrs.get("axis", -1) % rank)
    elif op_type in ("QuantizeLinear", "DequantizeLinear"):
        _require_condition(_get_operand(node, 1).type.size == 1 or require_other_axes([attrs.get("axis", 1)]))
    elif op_type == "Pad":
        _require_condition(
            require_other_axes(_get_constant_operand(node, 3))
            if len(node.inputs) == 4
            else _get_known_sizes(_get_operand(node, 1))[axis::rank] == (0, 0)
        )
    else:
        _require_condition(op_type == "Tile" and _get_known_sizes(_get_operand(node, 1))[axis : axis + 1] == (1,))
    return axis
