"""Renames variables, so that a name denotes one value wherever that can be arranged."""

import itertools
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace

from oarlock.program import Block, Op, Program
from oarlock.program.dataflow import list_reads, list_writes


class VariableRenamer:
    def __init__(self, program: Program) -> None:
        self.program = program
        self._serial = itertools.count()
        self._used_names = {name for block in program.blocks for name in block.vars}
        self._used_names.update(name for op in program.walk() for name in op.output_names)

    def _make_unique_name(self, block: Block, name: str) -> str:
        new_name = next(new for serial in self._serial if (new := f"{name}#{serial}") not in self._used_names)
        if var := self.program.find_var(name, block):
            block.vars[new_name] = replace(var, name=new_name, persistable=False)
        return new_name

    def rename_shadowing(self, block: Block, declared: set[str]) -> None:
        """Give a new name to a body's own variable if another block has one of that name."""
        for body in [self.program.blocks[index] for op in block.ops for index in op.bodies]:
            conflicts = [name for name, var in body.vars.items() if name in declared and not var.persistable]
            self._rename_in_ops(body.ops, {name: self._make_unique_name(body, name) for name in conflicts})
            for name in conflicts:
                del body.vars[name]
            declared.update(body.vars)
            self.rename_shadowing(body, declared)

    def detach_writers(self, block: Block, name: str) -> None:
        """Make the ops that write `name` write another variable, so that later ops read an external value."""
        writers = [index for index, op in enumerate(block.ops) if name in list_writes(self.program, op)]
        if writers:
            earlier = [op for op in block.ops[: writers[-1] + 1] if op.type != "feed"]
            self._rename_in_ops(earlier, {name: self._make_unique_name(block, name)})

    def _rename_in_ops(self, ops: Sequence[Op], names: Mapping[str, str]) -> None:
        for op in ops if names else ():
            op.inputs, op.outputs = _rename_slots(op.inputs, names), _rename_slots(op.outputs, names)
            for body in (self.program.blocks[index] for index in op.bodies):
                local_names = {name for name, var in body.vars.items() if not var.persistable}
                self._rename_in_ops(body.ops, {old: new for old, new in names.items() if old not in local_names})

    def separate_versions(self, block: Block) -> None:
        """A value that a later op overwrites gets a name of its own, so that passes can tell the two apart."""
        pending: dict[str, tuple[Op, list[Op]]] = {}  # the latest writer of a name, and the readers of that value
        for op in block.ops:
            if op.bodies:
                for name in (*list_reads(self.program, op), *list_writes(self.program, op)):
                    pending.pop(name, None)
                continue
            for name in op.input_names:
                if name in pending:
                    pending[name][1].append(op)
            for name in dict.fromkeys(op.output_names):
                if name in pending:
                    writer, readers = pending[name]
                    new_name = {name: self._make_unique_name(block, name)}
                    writer.outputs = _rename_slots(writer.outputs, new_name)
                    for reader in readers:
                        reader.inputs = _rename_slots(reader.inputs, new_name)
                pending[name] = op, []


def _rename_slots(slots: Mapping[str, Iterable[str]], names: Mapping[str, str]) -> dict[str, list[str]]:
    return {slot: [names.get(name, name) for name in members] for slot, members in slots.items()}
