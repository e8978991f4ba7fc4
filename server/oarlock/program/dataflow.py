"""The variables that ops read and write, including through control flow."""

from collections.abc import Iterable, Sequence

from oarlock.program.desc import Op, Program

# Their results do not depend on the elements of their inputs.
SHAPE_READING_OPS = {"shape", "size", "fill_any_like", "fill_zeros_like", "fill_constant_batch_size_like"}


def list_reads(program: Program, op: Op) -> list[str]:
    """The op's inputs, and the variables that its bodies read before writing them."""
    names = op.input_names
    for index in op.bodies:
        names += list_free_reads(program, program.blocks[index].ops)
    return names


def list_writes(program: Program, op: Op) -> list[str]:
    """The op's outputs, and the variables that its bodies may write."""
    if not op.bodies:
        return op.output_names
    return list(dict.fromkeys(name for inner in program.walk([op]) for name in inner.output_names))


def has_effect(program: Program, op: Op) -> bool:
    """Whether the op has a side effect, so that it must run even if its outputs are unused."""
    return any(inner.type == "assert" for inner in program.walk([op]))


def list_free_reads(program: Program, ops: Sequence[Op]) -> list[str]:
    """The variables that `ops` read before writing, in order. A body may not run, so its writes do not count."""
    free_reads: dict[str, None] = {}
    written: set[str] = set()
    for op in ops:
        free_reads.update((name, None) for name in list_reads(program, op) if name not in written)
        written.update(op.output_names)
    return list(free_reads)


def _get_live_at_body_end(program: Program, op: Op, live_after: Iterable[str]) -> set[str]:
    """The variables live after `op` and, for a loop, those that the next iteration reads."""
    return {*live_after, *list_reads(program, op)} if op.type == "while" else set(live_after)


def prune(program: Program, ops: list[Op], live_out: Iterable[str]) -> int:
    """Remove the ops, in bodies too, that nothing in `live_out` depends on. Returns the number removed."""
    live = set(live_out)
    kept_ops = []
    removed_count = 0
    for op in reversed(ops):
        if live.isdisjoint(list_writes(program, op)) and not has_effect(program, op):
            removed_count += 1
            continue
        for index in op.bodies:
            removed_count += prune(program, program.blocks[index].ops, _get_live_at_body_end(program, op, live))
        live.difference_update(op.output_names)
        live.update(list_reads(program, op))
        kept_ops.append(op)
    ops[:] = reversed(kept_ops)
    return removed_count
