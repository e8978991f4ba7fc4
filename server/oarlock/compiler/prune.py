"""Copies the part of a program that the fetches depend on. The caller's program is not modified."""

from collections.abc import Collection

from oarlock.compiler.control_flow import create_arrays, normalise_control_flow
from oarlock.compiler.renaming import VariableRenamer
from oarlock.ops.support import UnsupportedOpsError, trim_slots, unsupported_ops
from oarlock.program import Block, Program
from oarlock.program.dataflow import list_free_reads, list_reads, list_writes, prune


def prune_program(
    source: Program, overridden: Collection[str], kept: Collection[str], fed: Collection[str] = ()
) -> Program:
    """A program whose block 0 holds the ops that `kept` depends on, each variable written once where that can be
    arranged. The `overridden` variables come from outside instead of from the ops that write them.
    """
    program = source.copy()
    normalise_control_flow(program)
    entry = program.blocks[0]
    entry.ops = [op for op in entry.ops if op.type not in ("feed", "fetch")]
    dropped = trim_slots(program)
    renamer = VariableRenamer(program)
    renamer.rename_shadowing(entry, set(entry.vars))
    for name in overridden:
        renamer.detach_writers(entry, name)
    create_arrays(program, {*fed, *overridden, *program.weights})
    prune(program, entry.ops, kept)

    written = {name for op in entry.ops for name in list_writes(program, op)}
    external = {*list_free_reads(program, entry.ops), *kept} - written - program.weights.keys() - set(overridden)
    if problems := unsupported_ops(program) + [dropped[name] for name in external if name in dropped]:
        raise UnsupportedOpsError(problems)

    for block in (entry, *(program.blocks[index] for op in program.walk() for index in op.bodies)):
        renamer.separate_versions(block)
    for op in program.walk():
        op.attrs.pop("use_mkldnn", None)  # placement decides, not the machine that saved the file
    return program


def make_block_the_entry(source: Program, index: int) -> Program:
    """A copy in which the given block is block 0, and declares the variables that it sees around it."""
    program = source.copy()
    normalise_control_flow(program)
    block = program.blocks[index]
    visible = {name: var for outer in reversed(list(program.lineage(block))) for name, var in outer.vars.items()}
    program.blocks[0] = Block(0, None, visible, block.ops)
    if index:
        block.ops, block.vars = [], {}
    for op in program.blocks[0].ops:
        for body in op.bodies:
            program.blocks[body].parent = 0
    VariableRenamer(program).rename_shadowing(program.blocks[0], set(visible))
    return program


def find_body_local_names(program: Program) -> set[str]:
    """The variables that only the bodies of control flow declare, which block 0 never sees."""
    inner = {name for block in program.blocks[1:] for name, var in block.vars.items() if not var.persistable}
    return inner - program.blocks[0].vars.keys()


def find_overwritten_feeds(program: Program, names: Collection[str]) -> list[str]:
    """Those of the names that an op of block 0 overwrites before any reads them, so that a feed would be lost."""
    is_written_first: dict[str, bool] = {}
    for op in program.blocks[0].ops:
        for name in (*list_reads(program, op), *(list_writes(program, op) if op.bodies else ())):
            is_written_first.setdefault(name, False)
        for name in op.output_names:
            is_written_first.setdefault(name, True)
    return [name for name in names if is_written_first.get(name)]
