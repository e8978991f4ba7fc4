"""The stages of compilation, in order."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import replace

import numpy as np

from oarlock.compiler.liveness import analyse_liveness
from oarlock.compiler.partition import partition_program
from oarlock.compiler.placement import find_shape_variables, place_values
from oarlock.compiler.plan import CompiledProgram
from oarlock.compiler.prune import prune_program
from oarlock.compiler.tensor_spec import TensorSpec, make_feed_name_error
from oarlock.config.options import Options
from oarlock.config.tuned_file import get_active_precision
from oarlock.engines import EngineSelection
from oarlock.ops.inference import InferredOpInfo, infer_types
from oarlock.ops.types import TensorType
from oarlock.passes import Graph, optimise
from oarlock.passes.pipeline import select_passes
from oarlock.passes.precision import bfloat16_ops, quantise_layers
from oarlock.program import Op, Program, Stored
from oarlock.program.dataflow import list_free_reads, list_writes
from oarlock.program.precision import LowerPrecision
from oarlock_client.errors import ModelLoadError


def compile_program(
    source: Program,
    inputs: Sequence[TensorSpec],
    fetch_names: Sequence[str],
    options: Options,
    engines: EngineSelection,
    overridden: Collection[str] = (),
) -> CompiledProgram:
    """`source` is not modified. The `overridden` inputs replace what the program's own ops would write."""
    feed_names = {spec.name for spec in inputs}
    program = prune_program(source, overridden, fetch_names, feed_names)
    _check_required_feeds(source, program, feed_names, fetch_names)

    entry_types = _get_weight_types(program, fetch_names) | {spec.name: spec.type for spec in inputs}
    graph = Graph(program, entry_types, fetch_names, onednn=engines.preferred.placement_attribute == "use_mkldnn")
    pass_reports = optimise(graph, select_passes(options.passes, options.disabled_passes))
    op_info = _apply_precision(graph, get_active_precision(source, options))
    outputs = _infer_outputs(source, graph, op_info, fetch_names)

    shape_variables = find_shape_variables(program, op_info, graph.entry, engines.preferred)
    plan = partition_program(program, op_info, engines, shape_variables, op_by_op=options.op_by_op)
    plan = place_values(plan, engines.preferred, shape_variables, fetch_names)
    plan = analyse_liveness(program, plan, fetch_names)
    return CompiledProgram(program, tuple(inputs), outputs, graph.entry, op_info, pass_reports, engines, plan)


def _check_required_feeds(source: Program, pruned: Program, feed_names: set[str], fetch_names: Sequence[str]) -> None:
    required = {*list_free_reads(pruned, pruned.blocks[0].ops), *fetch_names}.intersection(source.feed_names)
    if missing := sorted(required - feed_names):
        raise make_feed_name_error([TensorSpec.from_declaration(name, source.find_var(name)) for name in missing], ())


def _get_weight_types(program: Program, fetch_names: Sequence[str]) -> dict[str, TensorType]:
    """Weights are compiled into regions as constants, except those that an op writes."""
    ops = program.blocks[0].ops
    written = {name for op in ops for name in list_writes(program, op)}
    used = program.weights.keys() & {*list_free_reads(program, ops), *fetch_names}
    return {name: _get_weight_type(program.weights[name], name in written) for name in used}


def _get_weight_type(value: Stored, is_written: bool) -> TensorType:
    return TensorType.constant(value) if isinstance(value, np.ndarray) and not is_written else TensorType.like(value)


def _apply_precision(graph: Graph, choice: LowerPrecision | None) -> dict[Op, InferredOpInfo]:
    """Lower the precision of the chosen layers, and infer every op's final types."""
    if choice and choice.precision == "int8":
        quantise_layers(graph, choice)
    op_info = infer_types(graph.program, graph.entry)
    if choice and choice.precision == "bfloat16":
        for op in bfloat16_ops(graph.program, op_info, choice.layers):
            op_info[op] = replace(op_info[op], uses_bfloat16=True)
    return op_info


def _infer_outputs(
    source: Program, graph: Graph, op_info: Mapping[Op, InferredOpInfo], fetch_names: Sequence[str]
) -> tuple[TensorSpec, ...]:
    types = dict(graph.entry)
    for op in graph.program.blocks[0].ops:
        types.update(op_info[op].outputs)
    if missing := [name for name in fetch_names if name not in types]:
        raise ModelLoadError(f"nothing in the program writes {missing[0]!r}")
    return tuple(TensorSpec.from_type(name, types[name], source.find_var(name)) for name in fetch_names)
