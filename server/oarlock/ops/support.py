"""Checks that every op of a program is supported, and removes the slots that its definition does not use."""

from collections.abc import Collection, Iterator

from oarlock.ops.arguments import plain
from oarlock.ops.registry import CONTROL_FLOW_OPS, OpDefinition, find_definition, get_condition_slot
from oarlock.program import Block, Op, Program, VarKind
from oarlock_client.errors import ModelLoadError


class UnsupportedOpsError(ModelLoadError):
    """Lists all the unsupported ops of a program in one message."""

    def __init__(self, problems: Collection[str]) -> None:
        self.problems = sorted(set(problems))
        super().__init__(f"the program has unsupported ops: {'; '.join(self.problems)}")

    def __reduce__(self) -> tuple[type, tuple[list[str]]]:
        return type(self), (self.problems,)


def ops_in_blocks(program: Program, block: Block | None = None) -> Iterator[tuple[Block, Op]]:
    """Every op reachable from `block` (default: block 0), with the block that contains it."""
    block = block or program.blocks[0]
    for op in block.ops:
        yield block, op
        for index in op.bodies:
            yield from ops_in_blocks(program, program.blocks[index])


def find_declared_definition(program: Program, block: Block, op: Op) -> OpDefinition | None:
    variables = [program.find_var(name, block) for name in op.input_names]
    return find_definition(op.type, [var.kind if var else VarKind.TENSOR for var in variables])


def trim_slots(program: Program) -> dict[str, str]:
    """Remove training-only slots, such as XShape and MeanOut. Returns an error message for each removed output."""
    dropped_outputs = {}
    for block, op in ops_in_blocks(program):
        if op.type in CONTROL_FLOW_OPS:
            condition_slot = get_condition_slot(op)
            op.inputs, op.outputs = {condition_slot: op.inputs.get(condition_slot, [])}, {}
        elif definition := find_declared_definition(program, block, op):
            for slot in op.outputs.keys() - definition.outputs:
                dropped_outputs.update(
                    dict.fromkeys(op.outputs.pop(slot), f"{op.type} (unsupported output {slot} is read)")
                )
            ignored_slots = {plain(name) for name in definition.ignores} - definition.slots
            op.inputs = {slot: names for slot, names in op.inputs.items() if names and plain(slot) not in ignored_slots}
    return dropped_outputs


def unsupported_ops(program: Program) -> list[str]:
    """The problems that can be detected without type inference."""
    problems = []
    for block, op in ops_in_blocks(program):
        if op.type in CONTROL_FLOW_OPS:
            has_condition = get_condition_slot(op) == "Input" or op.inputs.get(get_condition_slot(op))
            if "sub_block" not in op.attrs or not op.bodies or not has_condition:
                problems.append(f"{op.type} (sub_block or the condition input is missing)")
        elif op.type not in ("feed", "fetch"):
            definition = find_declared_definition(program, block, op)
            if definition is None:
                problems.append(op.type)
            else:
                problems += [f"{op.type} ({field})" for field in definition.list_unhandled_fields(op)]
    return problems
