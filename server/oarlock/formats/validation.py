"""The structural invariants of every Program that a reader returns."""

from itertools import islice

from oarlock.program import Block, Op, Program
from oarlock_client.errors import ModelLoadError

MAX_NESTING = 32
MAX_RANK = 32


def validate_program(program: Program) -> None:
    _check_parents(program)
    _check_bodies(program)
    for block in program.blocks:
        _check_variables(block)
    _check_feed_fetch_ops(program, "feed")
    _check_feed_fetch_ops(program, "fetch")


def _check_parents(program: Program) -> None:
    for index, block in enumerate(program.blocks):
        if block.index != index:
            raise ModelLoadError(f"block {index} has the index {block.index}; expected {index}")
        if index and (block.parent is None or not 0 <= block.parent < len(program.blocks)):
            raise ModelLoadError(f"the parent of block {index}, {block.parent}, does not exist")
    for block in program.blocks:
        if any(islice(program.lineage(block), MAX_NESTING + 1, None)):
            raise ModelLoadError(f"block {block.index} is its own ancestor, or more than {MAX_NESTING} blocks deep")


def _check_bodies(program: Program) -> None:
    """Each body must be a child of its op's block and belong to one op, so that `Program.walk` visits each op once."""
    body_indexes: set[int] = set()
    for block in program.blocks:
        for op in block.ops:
            if not op.type:
                raise ModelLoadError(f"an op in block {block.index} has no type")
            for index in op.bodies:
                if not 0 < index < len(program.blocks) or program.blocks[index].parent != block.index:
                    raise ModelLoadError(f"{op.label} runs block {index}, which is not a child of block {block.index}")
                if index in body_indexes:
                    raise ModelLoadError(f"{op.label} runs block {index}, which is already the body of an op")
                body_indexes.add(index)


def _check_variables(block: Block) -> None:
    for var in block.vars.values():
        if var.shape is not None and len(var.shape) > MAX_RANK:
            raise ModelLoadError(f"{var.name!r} has {len(var.shape)} dimensions; the limit is {MAX_RANK}")
        if not 0 <= var.lod_level <= MAX_RANK:
            raise ModelLoadError(f"{var.name!r} has {var.lod_level} LoD levels; the limit is {MAX_RANK}")


def _check_feed_fetch_ops(program: Program, op_type: str) -> None:
    columns: set[int] = set()
    for op in program.blocks[0].ops:
        if op.type == op_type:
            name, column = _get_feed_fetch_variable(op), op.attrs.get("col", 0)
            if name not in program.blocks[0].vars:
                raise ModelLoadError(f"the {op_type} variable {name!r} is not declared")
            if type(column) is not int or column < 0 or column in columns:
                raise ModelLoadError(f"the {op_type} of {name!r} has an invalid or duplicate col={column!r}")
            columns.add(column)
    if any(op.type == op_type for block in program.blocks[1:] for op in block.ops):
        raise ModelLoadError(f"a {op_type} op is outside the main block")


def _get_feed_fetch_variable(op: Op) -> str:
    names = op.outputs.get("Out", []) if op.type == "feed" else op.inputs.get("X", [])
    if len(names) != 1:
        raise ModelLoadError(f"a {op.type} op has {len(names)} variables; expected 1")
    return names[0]
