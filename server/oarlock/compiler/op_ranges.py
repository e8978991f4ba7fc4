"""What a range of a block's ops takes from a scope and must leave in it, by the liveness of the whole block."""

from collections.abc import Collection, Iterator
from dataclasses import dataclass

from oarlock.compiler.prune import find_body_local_names
from oarlock.program import Program, VarKind
from oarlock.program.dataflow import list_free_reads, list_reads, list_writes, prune
from oarlock_client.errors import InvalidArgumentError


@dataclass(frozen=True, eq=False)
class OpRange:
    program: Program  # its block 0 holds those ops of the range that something still needs
    feeds: tuple[str, ...]  # of the feed ops in the range
    fetches: tuple[str, ...]  # of the fetch ops in the range, in column order
    inputs: tuple[str, ...]  # read from the scope, or left as they are there if a body does not run
    required: frozenset[str]  # the inputs that cannot be absent
    conditionally_written: frozenset[str]  # the inputs that the ops before the range may or may not have written
    written: frozenset[str]
    live_after: frozenset[str]
    dead: tuple[str, ...]  # what the range, or an op that was pruned from it, is the last to use


def extract_range(block: Program, start: int, end: int, kept: Collection[str]) -> OpRange:
    """Ops `[start, end)` of block 0, whose slots have been trimmed."""
    ops = block.blocks[0].ops
    if not 0 <= start <= end <= len(ops):
        raise InvalidArgumentError(f"the range [{start}, {end}) is not within the block's {len(ops)} ops")
    program = block.copy()
    entry = program.blocks[0]
    entry.ops = entry.ops[start:end]
    feeds, fetches = program.feed_names, program.fetch_names
    entry.ops = [op for op in entry.ops if op.type not in ("feed", "fetch")]
    touched = {*feeds, *(name for op in entry.ops for name in (*list_reads(program, op), *list_writes(program, op)))}
    live_after = frozenset({*kept, *fetches, *list_free_reads(block, ops[end:])})
    prune(program, entry.ops, live_after)

    written = frozenset(name for op in entry.ops for name in list_writes(program, op))
    always_written = {name for op in entry.ops for name in op.output_names}
    read = [*list_free_reads(program, entry.ops), *(name for name in fetches if name not in always_written)]
    passed_through = sorted((written & live_after) - always_written)
    local = find_body_local_names(program)
    inputs = tuple(name for name in dict.fromkeys([*read, *passed_through]) if name not in local)
    arrays = {name for inner in program.blocks for name, var in inner.vars.items() if var.kind is VarKind.TENSOR_ARRAY}
    conditionally_written = frozenset(name for op in ops[:start] if op.bodies for name in list_writes(block, op))
    return OpRange(
        program,
        tuple(feeds),
        tuple(dict.fromkeys(fetches)),
        inputs,
        required=frozenset(_find_reads_before_writes(program, fetches)) - arrays - conditionally_written - local,
        conditionally_written=conditionally_written,
        written=written,
        live_after=live_after,
        dead=tuple(touched - live_after),
    )


def _find_reads_before_writes(program: Program, fetches: Collection[str]) -> Iterator[str]:
    """What is read before any op could have written it."""
    written: set[str] = set()
    for op in program.blocks[0].ops:
        yield from (name for name in list_reads(program, op) if name not in written)
        written.update(list_writes(program, op))
    yield from (name for name in fetches if name not in written)
