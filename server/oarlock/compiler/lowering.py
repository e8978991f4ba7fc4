"""Lowers a sequence of ops into one ONNX graph, and records how to feed that graph from a scope."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass

from oarlock.ops.inference import InferredOpInfo
from oarlock.ops.lowering.builder import Builder, ErrorFormatter
from oarlock.ops.lowering.export import export, needed_nodes
from oarlock.ops.lowering.lower import lower_op
from oarlock.ops.lowering.value import LodSource, Value
from oarlock.ops.types import TensorType, Unsupported
from oarlock.program import Op, Program
from oarlock.program.onnx_graph import OnnxGraph
from oarlock.program.peak_memory import compute_peak_bytes


@dataclass(frozen=True, eq=False)
class LoweredRegion:
    graph: OnnxGraph
    input_sources: tuple[str | LodSource, ...]  # for each graph input, a variable's data or the offsets of its LoD
    lod_sources: tuple[LodSource | None, ...]  # for each output
    range_checks: tuple[ErrorFormatter, ...]  # if there are any, an extra last output holds their extremes
    activation_bytes: int  # the peak inside the graph, counting only tensors of known size

    @property
    def reads_lod(self) -> bool:
        return any(type(source) is not str for source in self.input_sources)


def get_input_types(ops: Sequence[Op], op_info: Mapping[Op, InferredOpInfo]) -> dict[str, TensorType]:
    """The types of what `ops` read before they write it, constants included."""
    types: dict[str, TensorType] = {}
    written: set[str] = set()
    for op in ops:
        types |= {name: op_info[op].inputs[name] for name in op.input_names if name not in written}
        written.update(op.output_names)
    return types


def lower_ops(
    program: Program, ops: Sequence[Op], op_info: Mapping[Op, InferredOpInfo], input_types: Mapping[str, TensorType]
) -> tuple[Builder, dict[str, Value]]:
    """A graph of `ops`, and the value of each variable after them."""
    builder = Builder()
    builder.declared = lambda name: next((block.vars[name] for block in program.blocks if name in block.vars), None)
    values = {name: builder.input(name, tensor) for name, tensor in input_types.items()}
    for op in ops:
        definition = op_info[op].definition
        assert definition is not None
        try:
            values |= lower_op(builder, definition, op, values)
        except Unsupported as error:
            raise Unsupported(f"{op.label}: {error}") from error
    return builder, values


def export_region(builder: Builder, outputs: Sequence[Value]) -> LoweredRegion:
    results = list(outputs)
    if builder.checks:
        results.append(builder.Concat(*(check.extremes for check in builder.checks), axis=0))
    graph = export(builder, results)
    source_by_input = {value.name: source for source, value in builder.inputs.items()}
    nodes = needed_nodes(builder, results)
    return LoweredRegion(
        graph,
        tuple(source_by_input[name] for name in graph.inputs),
        tuple(value.lod for value in outputs),
        tuple(check.format_error for check in builder.checks),
        compute_peak_bytes([(_get_sizes(node.inputs), _get_sizes(node.outputs)) for node in nodes]),
    )


def _get_sizes(values: Iterable[Value | None]) -> dict[str, int]:
    return {value.name: value.type.nbytes for value in values if value is not None and value.const is None}
