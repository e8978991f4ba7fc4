"""Proves that the rows or sequences of a batch do not depend on each other, so that it can be split or merged."""

from collections.abc import Mapping

from oarlock.compiler.lowering import lower_ops
from oarlock.compiler.plan import CompiledProgram
from oarlock.ops.inference import InferredOpInfo
from oarlock.ops.lowering.rows import are_rows_independent
from oarlock.program import Op, Program

_ROW_PRESERVING_OPS = {
    *("gru", "fusion_gru", "multi_gru", "lstm", "fusion_lstm", "lstmp"),
    *("sequence_conv", "sequence_reverse", "sequence_softmax", "crf_decoding"),
}
_POOLING_OPS = {"sequence_pool", "embedding_bags"}
_SEQUENCE_OPS = _ROW_PRESERVING_OPS | _POOLING_OPS
_SEQUENCE_SLOTS, _STATE_SLOTS = ("X", "Input", "Emission", "Ids"), ("H0", "C0")

# For each variable, the feed whose rows it has, or None if it has one row for each sequence.
RowSources = dict[str, str | None]


def prove_rows_independent(compiled: CompiledProgram) -> bool:
    """True only if row i of every output provably depends on row i of the inputs and nothing else."""
    specs, ops = compiled.inputs, compiled.program.blocks[0].ops
    if not specs or any(spec.lod_level or spec.shape[:1] != (-1,) for spec in specs):
        return False
    if not all(compiled.op_info[op].is_lowered for op in ops):
        return False
    builder, values = lower_ops(compiled.program, ops, compiled.op_info, compiled.entry_types)
    reads_only_feeds = {spec.name for spec in specs}.issuperset(builder.inputs)
    return reads_only_feeds and are_rows_independent(builder, [values[spec.name] for spec in compiled.outputs])


def find_output_row_sources(compiled: CompiledProgram) -> RowSources | None:
    """None unless no sequence can affect another's results.

    The proof assumes that each input with a LoD has as many sequences as each input without one has rows.
    """
    specs = compiled.inputs
    if max((spec.lod_level for spec in specs), default=0) != 1 or any(spec.shape[:1] != (-1,) for spec in specs):
        return None
    feed_sources = {spec.name: spec.name if spec.lod_level else None for spec in specs}
    sources = _trace_row_sources(compiled.program, compiled.op_info, feed_sources) or {}
    has_rows = all(spec.name in sources and spec.shape[:1] == (-1,) for spec in compiled.outputs)
    return {spec.name: sources[spec.name] for spec in compiled.outputs} if has_rows else None


def is_sequence_local(program: Program, op: Op, info: InferredOpInfo) -> bool:
    """Whether each row of the op's results comes from one row, or from one sequence, of its inputs."""
    if op.type in _SEQUENCE_OPS:
        batched_slots = _SEQUENCE_SLOTS + _STATE_SLOTS
        return not op.input("Length") and all(
            (info.inputs[name].const is None) == (slot in batched_slots)
            for slot, names in op.inputs.items()
            for name in names
        )
    if not info.is_lowered:
        return False
    builder, values = lower_ops(program, [op], {op: info}, info.inputs)
    reads_offsets = any(type(source) is not str for source in builder.inputs)
    results = [values[name] for name in op.output_names if values[name].const is None]
    return not reads_offsets and are_rows_independent(builder, results)


def _trace_row_sources(
    program: Program, op_info: Mapping[Op, InferredOpInfo], feed_sources: RowSources
) -> RowSources | None:
    """The row source of every variable, or None if there may be a cross-sequence dependency.

    No op may combine rows of two sources: they could broadcast in one request, and be misaligned in a merged batch.
    """
    sources = dict(feed_sources)
    for op in program.blocks[0].ops:
        variables = [name for name in op.input_names if op_info[op].inputs[name].const is None]
        if op.bodies or not sources.keys() >= set(variables) or not is_sequence_local(program, op, op_info[op]):
            return None
        if op.type in _SEQUENCE_OPS:
            op_sources = {sources[name] for name in _list_slot_inputs(op, _SEQUENCE_SLOTS)}
            if None in op_sources or any(sources[name] is not None for name in _list_slot_inputs(op, _STATE_SLOTS)):
                return None
            op_sources = {None} if op.type in _POOLING_OPS else op_sources
        else:
            op_sources = {sources[name] for name in variables}
        if len(op_sources) != 1:
            return None
        sources |= dict.fromkeys(op.output_names, op_sources.pop())
    return sources


def _list_slot_inputs(op: Op, slots: tuple[str, ...]) -> list[str]:
    return [name for slot in slots for name in op.inputs.get(slot, ())]
