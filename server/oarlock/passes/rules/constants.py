"""Constant folding and dead code elimination."""

import functools

import numpy as np

from oarlock.engines import CompileOptions, EngineError, get_reference_engine
from oarlock.ops.lowering.builder import Builder
from oarlock.ops.lowering.export import export
from oarlock.ops.lowering.lower import lower_op
from oarlock.ops.lowering.value import Value
from oarlock.ops.types import Unsupported
from oarlock.passes.graph import Graph
from oarlock.passes.registry import whole_graph
from oarlock.program import Array, Op
from oarlock.program.dataflow import list_reads, prune

_MAX_GROWTH_ELEMENTS = 1 << 20  # a large tensor generated from a few values is cheaper to recompute than to store


@whole_graph("constant_folding_pass")
def fold_constants(graph: Graph, declined: dict[str, str]) -> int:
    """All foldable ops are lowered into one graph, so that the engine is called once."""
    builder = Builder()
    values: dict[str, Value] = {}
    folded_ops = [op for op in graph.ops if _try_fold_op(graph, builder, op, values, declined)]
    folded_set = set(folded_ops)
    used_names = [
        name for op in folded_ops for name in op.output_names if not folded_set.issuperset(graph.readers(name))
    ]
    try:
        arrays = _evaluate_values(builder, [values[name] for name in used_names])
    except EngineError as error:
        declined["constant ops"] = str(error)
        return 0
    for name, array in zip(used_names, arrays, strict=True):
        graph.redirect_readers(name, graph.add_constant(name, array))
    for op in folded_ops:
        graph.replace([op], [])
    if any(values[name].const is None for name in used_names):
        graph.rebuild_index()  # the new constants may determine downstream shapes
    return len(folded_ops)


def _try_fold_op(graph: Graph, builder: Builder, op: Op, values: dict[str, Value], declined: dict[str, str]) -> bool:
    op_info = graph.op_info[op]
    if op_info.definition is None or op_info.definition.is_host or op_info.definition.random:
        return False
    if any(name in graph.kept or not graph.is_stable(name) or name not in op_info.outputs for name in op.output_names):
        return False
    if all(tensor.const is not None for tensor in op_info.outputs.values()):
        values.update({name: builder.input(name, tensor) for name, tensor in op_info.outputs.items()})
        return True
    if not all(name in values or graph.constant(name) is not None for name in op.input_names):
        return False
    output_sizes = [tensor.size for tensor in op_info.outputs.values()]
    input_size = sum(op_info.inputs[name].size or 0 for name in op.input_names)
    if None in output_sizes or sum(size or 0 for size in output_sizes) > input_size + _MAX_GROWTH_ELEMENTS:
        declined[op.label] = (
            f"the output size is unknown at load, or over {_MAX_GROWTH_ELEMENTS} elements above the input size"
        )
        return False
    inputs = {name: values.get(name) or builder.input(name, graph.type(name)) for name in op.input_names}
    builder.declared = functools.partial(graph.program.find_var, block=graph.block_by_op[op])
    try:
        results = lower_op(builder, op_info.definition, op, inputs)
    except Unsupported:
        return False
    if builder.checks:
        builder.checks.clear()
        declined[op.label] = "its indexes require a run-time range check"
        return False
    values.update(results)
    return True


def _evaluate_values(builder: Builder, values: list[Value]) -> list[Array]:
    unevaluated = [value for value in values if value.const is None]
    computed = iter(
        get_reference_engine().compile_graph(export(builder, unevaluated), CompileOptions()).run([])
        if unevaluated
        else []
    )
    # Copy the outputs: the engine's own arrays would keep its memory arena alive.
    return [np.array(next(computed)) if value.const is None else value.const for value in values]


@whole_graph("dead_code_elimination_pass")
def remove_dead_code(graph: Graph, declined: dict[str, str]) -> int:
    program = graph.program
    original_ops = graph.ops
    removed_count = prune(program, program.blocks[0].ops, graph.kept)
    if removed_count:
        graph.rebuild_index()
        for op in original_ops:
            if op not in graph.block_by_op:
                graph.record_removed_op(op)
    used_names = graph.kept.union(*(list_reads(program, op) for op in program.blocks[0].ops))
    for name in program.weights.keys() - used_names:
        del program.weights[name]
        graph.entry.pop(name, None)
        program.blocks[0].vars.pop(name, None)
    return removed_count
