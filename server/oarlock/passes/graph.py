"""A producer and reader index over a program, kept up to date while passes rewrite it."""

import itertools
from collections import defaultdict
from collections.abc import Collection, Mapping, Sequence
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from oarlock.engines import OneDnnEngine, get_engine
from oarlock.ops.arguments import plain
from oarlock.ops.inference import InferredOpInfo, infer_op, infer_types
from oarlock.ops.support import ops_in_blocks
from oarlock.ops.types import TensorType
from oarlock.program import Array, Op, Program, Var
from oarlock.program.dataflow import list_free_reads


def is_exact_on_onednn(op_info: InferredOpInfo) -> bool:
    return op_info.signature is not None and get_engine(OneDnnEngine.name).supports_graph(op_info.signature)


def replace_slot_variable(slots: Mapping[str, list[str]], old_name: str, new_name: str) -> dict[str, list[str]]:
    return {slot: [new_name if name == old_name else name for name in names] for slot, names in slots.items()}


class Graph:
    """`entry` has the types of the variables that are defined on entry; `kept` names those that are live on exit."""

    def __init__(
        self, program: Program, entry: Mapping[str, TensorType], kept: Collection[str], *, onednn: bool
    ) -> None:
        self.program = program
        self.entry = dict(entry)
        self.kept = set(kept)
        self.onednn = onednn
        self._name_counter = itertools.count()
        self._replacements: dict[Op, Sequence[Op]] = {}
        self.removed_labels: list[str] = []  # the original labels of the removed ops
        self._original_labels = {op: op.label for op in program.walk()}
        self.rebuild_index()

    def rebuild_index(self) -> None:
        """Rebuild the index and infer types again, after edits that did not go through `replace`."""
        self.commit_replacements()
        self.op_info = infer_types(self.program, self.entry)
        self.block_by_op = {op: block for block, op in ops_in_blocks(self.program)}
        self._readers: defaultdict[str, list[Op]] = defaultdict(list)
        self._writers: defaultdict[str, list[Op]] = defaultdict(list)
        self._types = dict(self.entry)
        for op in self.block_by_op:
            self._add_to_index(op)
        self._unstable_names = {name for name, ops in self._writers.items() if len(ops) > 1 or name in self.entry}
        for block in set(self.block_by_op.values()):
            written = {name for op in block.ops for name in op.output_names}
            self._unstable_names |= written.intersection(list_free_reads(self.program, block.ops))
            if block.index:  # a body may not run, so a value that escapes it has two possible definitions
                body_ops = set(self.program.walk(block.ops))
                self._unstable_names |= {
                    name for name in written if name in self.kept or not body_ops.issuperset(self._readers[name])
                }

    @property
    def ops(self) -> list[Op]:
        """Every op, including those in bodies, in program order."""
        self.commit_replacements()
        return list(self.program.walk())

    def readers(self, name: str) -> list[Op]:
        return list(dict.fromkeys(self._readers[name]))

    def producer(self, name: str) -> Op | None:
        return self._writers[name][0] if self._writers[name] and self.is_stable(name) else None

    def is_stable(self, name: str) -> bool:
        """Whether the variable has the same value at every read, so that its readers can be moved."""
        return name not in self._unstable_names

    def has_single_use(self, name: str) -> bool:
        return len(self._readers[name]) == 1 and name not in self.kept and self.is_stable(name)

    def type(self, name: str) -> TensorType:
        return self._types[name]

    def constant(self, name: str | None) -> Array | None:
        return self._types[name].const if name in self._types and self.is_stable(name) else None

    def constants(self, *names: str | None) -> list[Array] | None:
        """The values of all the variables, or None if one is not constant."""
        values = [value for name in names if (value := self.constant(name)) is not None]
        return values if len(values) == len(names) else None

    def attrs(self, op: Op) -> dict[str, Any] | None:
        """The op's attributes, with its definition's defaults, or None if one is computed at run time."""
        definition = self.op_info[op].definition
        attrs = {}
        for argument in definition.bind(op) if definition else ():
            if not argument.parameter.is_slot:
                if (arrays := self.constants(*argument.names)) is None:
                    return None
                attrs[argument.parameter.name] = argument.parameter.from_arrays(arrays) if arrays else argument.value
        return attrs

    def extras(self, op: Op, understood: Collection[str]) -> list[str]:
        """The op's inputs and non-default attributes that are not in `understood`.

        A rule that declines when there are any stays correct when the op's definition gains a parameter.
        """
        definition, understood_names = self.op_info[op].definition, {plain(name) for name in understood}
        return [
            argument.parameter.name
            for argument in (definition.bind(op) if definition else ())
            if plain(argument.parameter.name) not in understood_names
            and (argument.names or not np.array_equal(argument.value, argument.parameter.default))
        ]

    def make_unique_name(self, hint: str) -> str:
        prefix = hint.partition("~")[0]
        return next(name for suffix in self._name_counter if (name := f"{prefix}~{suffix}") not in self._types)

    def add_constant(self, hint: str, array: ArrayLike) -> str:
        name = self.make_unique_name(hint)
        self.program.add_weight(name, np.asarray(array, order="C"))
        self._types[name] = self.entry[name] = TensorType.constant(np.asarray(self.program.weights[name]))
        return name

    def replace(self, old_ops: Sequence[Op], new_ops: Sequence[Op]) -> None:
        """Remove `old_ops`, and insert `new_ops` at the position of the last of them."""
        block = self.block_by_op[old_ops[-1]]
        known_types = {name: tensor for op in reversed(old_ops) for name, tensor in self.op_info[op].inputs.items()}
        for op in old_ops:
            self._remove_from_index(op)
            self._replacements[op] = ()
            if (successor := next((new_op for new_op in new_ops if new_op.type == op.type), None)) is None:
                self.record_removed_op(op)
            elif op in self._original_labels:
                self._original_labels.setdefault(successor, self._original_labels.pop(op))
        self._replacements[old_ops[-1]] = new_ops
        for op in new_ops:
            input_types = {
                name: tensor for name in op.input_names if (tensor := known_types.get(name) or self._types.get(name))
            }
            self.op_info[op] = infer_op(self.program, block, op, input_types)
            self.block_by_op[op] = block
            self._add_to_index(op)
            known_types |= self.op_info[op].outputs
            for name, tensor in self.op_info[op].outputs.items():
                if self.program.find_var(name, block) is None:
                    shape = tuple(-1 if dim is None else dim for dim in tensor.shape)
                    block.vars[name] = Var(name, tensor.dtype, shape)

    def record_removed_op(self, op: Op) -> None:
        if op in self._original_labels:
            self.removed_labels.append(self._original_labels.pop(op))

    def redirect_readers(self, name: str, source: str) -> None:
        """Make every reader of `name` read `source`, which holds the same value."""
        for op in self.readers(name):
            op.inputs = replace_slot_variable(op.inputs, name, source)
            self.op_info[op].inputs[source] = self._types[source]
        self._readers[source] += self._readers.pop(name)

    def commit_replacements(self) -> None:
        """Apply all pending replacements to the blocks, in one traversal."""
        if self._replacements:
            for block in self.program.blocks:
                pending, block.ops = block.ops[::-1], []
                while pending:
                    op = pending.pop()
                    if op in self._replacements:
                        pending += reversed(self._replacements[op])
                    else:
                        block.ops.append(op)
            self._replacements.clear()

    def _add_to_index(self, op: Op) -> None:
        for name in op.input_names:
            self._readers[name].append(op)
        for name in op.output_names:
            self._writers[name].append(op)
        self._types |= self.op_info[op].outputs

    def _remove_from_index(self, op: Op) -> None:
        for name in op.input_names:
            self._readers[name].remove(op)
        for name in op.output_names:
            self._writers[name].remove(op)
        del self.block_by_op[op]
