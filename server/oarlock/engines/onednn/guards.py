"""Workarounds for graphs that OpenVINO compiles incorrectly, mostly without reporting an error.

Each guard's docstring states the OpenVINO fault and the workaround. A guard rewrites the graph to an equivalent one
that avoids the fault, disables the faulty optimisation, or raises EngineError so that the region runs on ONNX Runtime.
Fusion means that OpenVINO computes several ops in one kernel.
"""

import math
from collections.abc import Collection, Iterator
from typing import Any

import numpy as np

from oarlock.engines.base import EngineError

# OpenVINO fuses or reorders these ops, so two nodes that only these separate may become adjacent.
_REORDERABLE_OPS = {"Add", "Subtract", "Multiply", "Divide", "Negative", "Convert", "Identity", "Reshape"}
# A value is exact (free of rounding error) if it comes from a source op through integer-preserving ops only.
_SOURCE_OPS = {"Parameter", "Constant", "ShapeOf", "Range"}
_INTEGER_PRESERVING_OPS = _REORDERABLE_OPS | {
    *("Abs", "Broadcast", "Ceiling", "Clamp", "Concat", "Floor", "Gather", "Maximum", "Minimum", "Round", "Slice"),
    *("Split", "Squeeze", "StridedSlice", "Transpose", "Unsqueeze", "VariadicSplit"),
}
_NORMALISATION_OPS = {"Add", "Subtract", "Multiply", "Divide", "Maximum", "Power", "Sqrt", "Identity"}
_REDUCTIONS = {f"Reduce{name}" for name in ("Sum", "Mean", "Max", "Min", "Prod", "L1", "L2")}


def guard(ov: Any, model: Any) -> None:
    """Apply the guards to `model`, in place. `ov` is the openvino module, imported without telemetry by the caller."""
    nodes = [(node.get_type_name(), node) for node in model.get_ops()]
    matmuls = [node for op_type, node in nodes if op_type == "MatMul"]
    for node in _walk_downstream(matmuls):
        if node.get_type_name() in ("Add", "Subtract"):
            _broadcast_per_row_addend(ov, node)
            _preserve_sum_rank(ov, node)
    for node in matmuls:
        _copy_transposed_weight(ov, node)
        _insert_inner_size_check(ov, node)
    for op_type, node in nodes:
        if op_type in ("Multiply", "Divide"):
            _reject_kernel_shaped_factor(node)
            _unsqueeze_prelu_slope(ov, node)
        elif op_type == "Convolution":
            _separate_padding_from_stride(ov, node)
        elif op_type == "Gather":
            _preserve_channel_permutation(ov, node)
    reductions = [node for op_type, node in nodes if op_type in _REDUCTIONS]
    for node in [node for node in reductions if _is_unsafe_to_fuse_into(node) or _is_mistaken_for_normalisation(node)]:
        _insert_fusion_barrier(ov, node.output(0))
    for node in filter(_is_after_axis_insertion, reductions):
        _insert_fusion_barrier(ov, node.input_value(0))
    _preserve_exact_division(ov, model)
    _preserve_transpose_before_3d_conv(ov, nodes)
    if any(op_type == "Abs" for op_type, _ in nodes):
        _preserve_abs_of_shapes(ov, model)
    _reject_filter_shared_with_transposed_conv([(op_type, node) for op_type, node in nodes if "Convolution" in op_type])


def safe_settings(model: Any) -> dict[str, str]:
    """The compile properties that disable Snippets, OpenVINO's generator of fused kernels, where it has a fault."""
    nodes = model.get_ops()
    softmaxes = [node for node in nodes if node.get_type_name() == "Softmax"]
    is_at_risk = softmaxes and (
        any(map(_is_swap_of_equal_axes, nodes))
        or any(map(_has_fusable_reader, _find_attention_matmuls(softmaxes, nodes)))
    )
    return {"SNIPPETS_MODE": "DISABLE"} if is_at_risk or any(map(_is_float_check_of_shared_operand, nodes)) else {}


def _is_float_check_of_shared_operand(node: Any) -> bool:
    """Whether `node` is an IsNaN or IsInf whose operand has other readers.

    Fault: on AVX2, a fused IsNaN or IsInf overwrites its operand, so the other readers get 0.

    Guard: disable Snippets.
    """
    return node.get_type_name() in ("IsNaN", "IsInf") and len(node.input_value(0).get_target_inputs()) > 1


def _find_attention_matmuls(softmaxes: list[Any], nodes: list[Any]) -> list[Any]:
    """The output MatMuls of attention: those that multiply the values by the result of a softmax."""
    intermediate_types = {node.get_type_name() for node in nodes} - {
        "MatMul",
        "ShapeOf",
        "Convolution",
        "GroupConvolution",
    }
    scores = (*softmaxes, *_walk_downstream(softmaxes, intermediate_types))
    return [reader for node in scores for reader in _list_readers(node) if reader.get_type_name() == "MatMul"]


def _has_fusable_reader(matmul: Any) -> bool:
    """Whether an op that Snippets could fuse follows attention's output MatMul, with no Reshape in between.

    Fault: compilation can crash on the elementwise ops that follow attention.

    Guard: disable Snippets.
    """
    layout_types = {"Transpose", "Identity"}
    safe_types = layout_types | {"Reshape", "MatMul", "ShapeOf", "Result"}
    producers = (matmul, *_walk_downstream([matmul], layout_types))
    return any(reader.get_type_name() not in safe_types for node in producers for reader in _list_readers(node))


def _list_readers(node: Any) -> list[Any]:
    return [port.get_node() for port in node.output(0).get_target_inputs()]


def _is_swap_of_equal_axes(node: Any) -> bool:
    """Whether `node` transposes the token and head axes of attention, and they have the same size.

    Fault: attention is fused with the Transposes around it, and the fused kernel reuses the queries' buffer for its
    output if the shapes are equal. With as many tokens as heads the shapes are equal but the element order is not, so
    it overwrites queries that it has yet to read.

    Guard: disable Snippets.
    """
    if node.get_type_name() != "Transpose" or (order := node.input_value(1).get_node()).get_type_name() != "Constant":
        return False
    shape = node.get_input_partial_shape(0)
    return bool(order.data.tolist() == [0, 2, 1, 3] and shape[1].is_static and shape[1] == shape[2])


def _walk_downstream(nodes: list[Any], op_types: Collection[str] = _REORDERABLE_OPS) -> Iterator[Any]:
    """Yield the nodes that are reachable from `nodes` through nodes of `op_types` only."""
    queue, visited_ids = list(nodes), set()
    for node in queue:
        for reader in _list_readers(node):
            if reader.get_type_name() in op_types and reader.get_instance_id() not in visited_ids:
                visited_ids.add(reader.get_instance_id())
                queue.append(reader)
                yield reader


def _preserve_exact_division(ov: Any, model: Any) -> None:
    """Keep the division of exact values correctly rounded.

    Fault: x / y is rewritten to x * (1 / y), so floor(123 / 41) is 2.

    Guard: mark the Divide as not convertible, but only if x is exact. Any other x already has rounding error, and a
    marked Divide that is fused into the producer of x reads out of bounds of a scalar divisor.

    If x does not depend on the input data, a marked Divide is fused into the producer of y, and then computes y / x. So
    y gets a fusion barrier.
    """
    exact_ids: set[int] = set()
    data_dependent_ids: set[int] = set()
    for node in model.get_ordered_ops():
        op_type, input_ids = node.get_type_name(), [value.get_node().get_instance_id() for value in node.input_values()]
        if op_type == "Divide" and input_ids[0] in exact_ids and not _is_reciprocal(node):
            node.set_rt_info("", "nonconvertable_divide_0")
            if input_ids[0] not in data_dependent_ids and input_ids[1] not in exact_ids:
                _insert_fusion_barrier(ov, node.input_value(1))
        if op_type == "Parameter" or (op_type != "ShapeOf" and not data_dependent_ids.isdisjoint(input_ids)):
            data_dependent_ids.add(node.get_instance_id())
        if op_type in _SOURCE_OPS or (op_type in _INTEGER_PRESERVING_OPS and exact_ids.issuperset(input_ids)):
            exact_ids.add(node.get_instance_id())


def _is_reciprocal(division: Any) -> bool:
    dividend = division.input_value(0).get_node()
    return dividend.get_type_name() == "Constant" and bool((dividend.data == 1).all())


def _broadcast_per_row_addend(ov: Any, node: Any) -> None:
    """Broadcast an addend of shape [..., N, 1] that follows a MatMul with N columns.

    Fault: any constant of N elements is fused as the per-column bias, even if it has one value per row.

    Guard: add a zero vector of N columns to it, so that it no longer has N elements.
    """
    output_shape = list(node.get_output_partial_shape(0))
    for operand in node.inputs() if output_shape and output_shape[-1].is_static else ():
        shape, column_count = _get_static_shape(operand), output_shape[-1].get_length()
        if shape[-1:] == [1] and math.prod(shape) == column_count > 1:
            zeros = ov.op.Constant(operand.get_element_type(), ov.Shape([column_count]), [0] * column_count)
            operand.replace_source_output(ov.opset13.add(operand.get_source_output(), zeros).output(0))


def _preserve_sum_rank(ov: Any, node: Any) -> None:
    """Give a MatMul's output the rank of the sum that reads it.

    Fault: a bias of shape [1, 1, N] is fused into a MatMul of rank 2, and the result lacks its first axis.

    Guard: unsqueeze the MatMul's output before the addition.
    """
    rank = len(node.get_output_partial_shape(0))
    for operand in node.inputs():
        missing_axis_count = rank - len(operand.get_partial_shape())
        if missing_axis_count and operand.get_source_output().get_node().get_type_name() == "MatMul":
            axes = np.arange(missing_axis_count, dtype=np.int64)
            operand.replace_source_output(ov.opset13.unsqueeze(operand.get_source_output(), axes).output(0))


def _copy_transposed_weight(ov: Any, matmul: Any) -> None:
    """Replace the Transpose of a square weight with a constant of its own.

    Fault: a square weight is packed (converted to the kernel's layout) only once, even if one MatMul reads it
    transposed and another does not, so one of them gets the wrong matrix.

    Guard: transpose a copy of the weight here.
    """
    operand = matmul.input(1)
    source, shape = operand.get_source_output().get_node(), _get_static_shape(operand)
    if source.get_type_name() == "Transpose" and len(shape) == 2 and shape[0] == shape[1]:
        weight, order = (source.input_value(port).get_node() for port in (0, 1))
        if weight.get_type_name() == order.get_type_name() == "Constant":
            transposed = np.ascontiguousarray(weight.data.transpose(order.data.tolist() or None))
            operand.replace_source_output(ov.op.Constant(transposed).output(0))


def _insert_inner_size_check(ov: Any, matmul: Any) -> None:
    """Make a MatMul fail at run time if its inner dimensions differ.

    Fault: with constant weights of K rows, a MatMul reads K columns of its input without checking the input's size.

    Guard: reshape an input with a dynamic last dimension to K columns, which fails for any other size.
    """
    operand, weight_shape = matmul.input(0), _get_static_shape(matmul.input(1))
    dims = list(operand.get_partial_shape())
    if weight_shape and dims and not dims[-1].is_static:
        sizes = [0] * (len(dims) - 1) + weight_shape[-2:][:1]
        operand.replace_source_output(ov.opset13.reshape(operand.get_source_output(), sizes, True).output(0))


def _reject_kernel_shaped_factor(node: Any) -> None:
    """Reject a constant factor whose spatial shape broadcasts to the kernel of the following convolution.

    Fault: the factor is folded into the kernel, although it varies by position in the image, not in the kernel.

    Guard: raise EngineError, because no equivalent graph avoids the fault.
    """
    for operand in node.inputs():
        shape = _get_static_shape(operand)
        if math.prod(shape) == 1 or not _is_constant(operand.get_source_output().get_node()):
            continue
        producers = (node, *_walk_downstream([node]))
        for port in (port for producer in producers for port in producer.output(0).get_target_inputs()):
            if "Convolution" in (conv := port.get_node()).get_type_name() and port.get_index() == 0:
                spatial_rank = len(conv.get_output_partial_shape(0)) - 2
                size_pairs = list(zip(shape[::-1], _get_static_shape(conv.input(1))[::-1][:spatial_rank], strict=False))
                if any(size > 1 for size, _ in size_pairs) and all(
                    size in (1, kernel_size) for size, kernel_size in size_pairs
                ):
                    raise EngineError(
                        f"OpenVINO would fold the factor of {node.get_friendly_name()}, of shape {shape}, "
                        "into the following convolution's kernel"
                    )


def _unsqueeze_prelu_slope(ov: Any, node: Any) -> None:
    """Make the broadcast axis of a constant vector that scales a rectifier's output explicit.

    Fault: relu(x) - a * relu(-x) and similar patterns become a PRelu, which applies a vector `a` along the channel axis
    instead of the last axis.

    Guard: unsqueeze `a` to the rank of x.
    """
    rank = len(node.get_output_partial_shape(0))
    for operand in node.inputs() if rank > 2 else ():
        shape, source = _get_static_shape(operand), operand.get_source_output()
        if len(shape) == 1 and shape[0] > 1 and _is_constant(source.get_node()) and _is_after_rectifier(node):
            operand.replace_source_output(ov.opset13.unsqueeze(source, np.arange(rank - 1, dtype=np.int64)).output(0))


def _is_after_rectifier(node: Any, max_depth: int = 4) -> bool:
    op_type = node.get_type_name()
    if op_type not in _REORDERABLE_OPS or not max_depth:
        return op_type in ("Relu", "Abs", "Maximum", "Minimum", "Clamp")
    return any(_is_after_rectifier(value.get_node(), max_depth - 1) for value in node.input_values())


def _separate_padding_from_stride(ov: Any, conv: Any) -> None:
    """Keep the padding of a strided 1x1 convolution ahead of its stride.

    Fault: the stride is moved into the preceding ops, so it is applied before the convolution's own padding, or before
    a Pad that has been fused into it.

    Guard: move the padding into an explicit Pad, followed by a fusion barrier.
    """
    attrs, image = conv.get_attributes(), conv.input_value(0)
    if set(_get_static_shape(conv.input(1))[2:]) != {1} or max(attrs["strides"]) == 1:
        return
    if any(attrs["pads_begin"]) or any(attrs["pads_end"]):
        pads_begin, pads_end = (np.array([0, 0, *attrs[side]], np.int64) for side in ("pads_begin", "pads_end"))
        image = ov.opset13.pad(image, pads_begin, pads_end, "constant").output(0)
    if image.get_node().get_type_name() == "Pad":
        conv.input(0).replace_source_output(ov.opset13.maximum(image, image).output(0))
        for side in ("pads_begin", "pads_end"):
            conv.set_attribute(side, [0] * len(attrs[side]))


def _is_mistaken_for_normalisation(reduction: Any) -> bool:
    """Whether `reduction` is in a pattern that has the ops of a normalisation or a softmax, but not its axes.

    Fault: the pattern is replaced by the fused op even if the reduction drops its axis and is broadcast along another,
    or if two subtracted means reduce different axes.

    Guard: a fusion barrier after the reduction.
    """
    if not reduction.get_attributes()["keep_dims"]:
        rank = len(reduction.get_output_partial_shape(0))
        return rank > 0 and any(
            len(node.get_output_partial_shape(0)) > rank for node in _walk_downstream([reduction], _NORMALISATION_OPS)
        )
    readers = (port.get_node() for port in reduction.input_value(0).get_target_inputs())
    sibling_reductions = [node for node in readers if node.get_type_name() == reduction.get_type_name()]
    return (
        len({_get_reduction_axes(node) for node in sibling_reductions if any(_walk_downstream([node], {"Subtract"}))})
        > 1
    )


def _get_reduction_axes(reduction: Any) -> tuple[int, ...]:
    axes = reduction.input_value(1).get_node()
    return tuple(axes.data.ravel().tolist()) if axes.get_type_name() == "Constant" else ()


def _is_after_axis_insertion(reduction: Any) -> bool:
    """Whether `reduction` has keep_dims, and reads an Unsqueeze or Reshape that inserts an axis of size 1.

    Fault: the insertion is moved after the reduction, at an index that assumes that the reduced axes are dropped.

    Guard: a fusion barrier before the reduction.
    """
    source = reduction.input_value(0).get_node()
    if source.get_type_name() not in ("Unsqueeze", "Reshape") or not reduction.get_attributes()["keep_dims"]:
        return False
    shape = source.get_output_partial_shape(0)
    return len(shape) > len(source.get_input_partial_shape(0)) and any(size == 1 for size in list(shape)[1:])


def _is_unsafe_to_fuse_into(reduction: Any) -> bool:
    """Whether the ops after `reduction` would be computed incorrectly if they were fused into it.

    Fault: an integer reduction applies its fused ops to only as many rows as its first run had, and rounds a fused
    quotient to nearest. A reduction of a rank-3 input reads the constants of its fused ops along the wrong axis.

    Guard: a fusion barrier after the reduction.
    """
    if reduction.get_output_element_type(0).is_integral():
        return True
    return len(reduction.get_input_partial_shape(0)) == 3 and _has_fusable_non_scalar_constant(reduction)


def _has_fusable_non_scalar_constant(node: Any) -> bool:
    """Whether an op that could be fused into `node` has a constant operand of more than one element."""
    shape = node.get_output_partial_shape(0)
    while len(ports := list(node.output(0).get_target_inputs())) == 1:
        node = ports[0].get_node()
        if node.get_type_name() == "Result" or len(node.get_output_partial_shape(0)) != len(shape):
            break
        if not node.get_output_partial_shape(0).compatible(shape):
            break
        constants = [operand for operand in node.inputs() if _is_constant(operand.get_source_output().get_node())]
        if any(math.prod(_get_static_shape(operand)) > 1 for operand in constants):
            return True
    return False


def _insert_fusion_barrier(ov: Any, output: Any) -> None:
    """Route the readers of `output` through Maximum(output, output): nothing is fused into an op with two readers."""
    readers = output.get_target_inputs()
    barrier = ov.opset13.maximum(output, output)
    for port in readers:
        port.replace_source_output(barrier.output(0))


def _preserve_transpose_before_3d_conv(ov: Any, nodes: list[tuple[str, Any]]) -> None:
    """Keep a Transpose whose output is reshaped to rank 5 for a 3-d convolution.

    Fault: convolutions run channels-last, so a preceding Transpose from channels-last to channels-first is removed,
    even if a reshape to rank 5 splits the channel axis in between.

    Guard: a fusion barrier before each such reshape.
    """
    has_3d_conv = any(
        "Convolution" in op_type and len(node.get_output_partial_shape(0)) == 5 for op_type, node in nodes
    )
    if has_3d_conv and any(op_type == "Transpose" for op_type, _ in nodes):
        for op_type, node in nodes:
            is_rank_5_reshape = op_type in ("Reshape", "Unsqueeze") and len(node.get_output_partial_shape(0)) == 5
            if is_rank_5_reshape and node.get_output_element_type(0).is_real() and not _is_constant(node):
                _insert_fusion_barrier(ov, node.input_value(0))


def _preserve_channel_permutation(ov: Any, gather: Any) -> None:
    """Keep a Gather that permutes channels, unless the permutation is its own inverse.

    Fault: the permutation is folded into the next convolution's filter, which requires the inverse permutation.

    Guard: gather with indices of rank 2 and squeeze the result, which the optimisation does not match.
    """
    indices = gather.input_value(1).get_node()
    axis = gather.input_value(2).get_node()
    if indices.get_type_name() == "Constant" and indices.data.ndim == 1 and axis.data.item() == 1:
        permutation, identity = indices.data % max(indices.data.size, 1), np.arange(indices.data.size)
        if np.array_equal(np.sort(permutation), identity) and not np.array_equal(permutation[permutation], identity):
            unsqueezed = ov.opset13.gather(gather.input_value(0), indices.data[None].copy(), 1)
            gather.output(0).replace(ov.opset13.squeeze(unsqueezed, 1).output(0))


def _preserve_abs_of_shapes(ov: Any, model: Any) -> None:
    """Keep the Abs of a value that is computed only from shapes and constants.

    Fault: such values are assumed to be non-negative, so the Abs of a difference of sizes is removed.

    Guard: replace Abs(x) with Maximum(x, -x).
    """
    shape_derived_ids: set[int] = set()
    for node in model.get_ordered_ops():
        op_type, input_ids = node.get_type_name(), {value.get_node().get_instance_id() for value in node.input_values()}
        if op_type == "ShapeOf" or (op_type != "Parameter" and input_ids <= shape_derived_ids):
            shape_derived_ids.add(node.get_instance_id())
            if op_type == "Abs":
                value = node.input_value(0)
                node.output(0).replace(ov.opset13.maximum(value, ov.opset13.negative(value)).output(0))


def _reject_filter_shared_with_transposed_conv(convs: list[tuple[str, Any]]) -> None:
    """Reject a graph in which a convolution and a transposed convolution have equal filters.

    Fault: the filter is packed (converted to the kernel's layout) only once, although the two need different layouts.

    Guard: raise EngineError.
    """
    forward_filters: list[Any] = []
    transposed_filters: list[Any] = []
    for op_type, node in convs:
        source = node.input_value(1).get_node()
        while source.get_type_name() == "Reshape":
            source = source.input_value(0).get_node()
        if source.get_type_name() == "Constant":
            (transposed_filters if "Backprop" in op_type else forward_filters).append(source.data)
    if any(np.array_equal(transposed, forward) for transposed in transposed_filters for forward in forward_filters):
        raise EngineError("a convolution and a transposed convolution share a filter, which OpenVINO packs incorrectly")


def _is_constant(node: Any) -> bool:
    while node.get_type_name() in ("Reshape", "Unsqueeze", "Convert", "Identity"):
        node = node.input_value(0).get_node()
    return bool(node.get_type_name() == "Constant")


def _get_static_shape(operand: Any) -> list[int]:
    return list(operand.get_shape()) if operand.get_partial_shape().is_static else []
