"""Translates PIR's SSA values and regions to named variables, slots and imperative control flow."""

from collections.abc import Iterable, Sequence
from itertools import chain

from oarlock.formats.pir.constants import get_constant_elements
from oarlock.formats.pir.document import PirBlock, PirOp, PirValue
from oarlock.formats.pir.mutations import find_observable_mutations, get_mutated_operand
from oarlock.formats.pir.ops import OP_VERSIONS, find_row
from oarlock.formats.pir.row import IGNORED_SLOT, Row
from oarlock.formats.pir.values import ValueBinding, ValueTable, get_name_attribute
from oarlock.program import BlockRef, Op, Program, Var, VarKind
from oarlock_client.errors import ModelLoadError

# These only name values, or save them for a backward pass.
_IGNORED_OPS = frozenset({"0.shadow_output", "2.stack_create", "2.tuple_push"})


class PirTranslator:
    def __init__(self, main_block: PirBlock, operand_limit: int) -> None:
        self._main_block = main_block
        self._program = Program()
        self._block = self._program.blocks[0]
        self._values = ValueTable(main_block, operand_limit)
        self._mutated_ids = find_observable_mutations(main_block)
        self._overwritten_names: set[str] = set()  # variables that several aliasing ids map to
        self._constant_outputs: dict[Op, str] = {}
        self._feed_names: set[str] = set()
        self._structural_handlers = {
            "0.parameter": self._translate_parameter,
            "0.combine": self._translate_combine,
            "0.split": self._translate_split,
            "0.slice": self._translate_slice,
            "1.data": self._translate_feed,
            "1.feed": self._translate_feed,
            "1.fetch": self._translate_fetch,
            "1.if": self._translate_if,
            "1.while": self._translate_while,
            "1.pylayer": self._translate_pylayer,
        }

    def translate(self) -> Program:
        self._translate_ops(self._main_block.ops)
        self._drop_inlined_constants()
        op_types = {op.type for op in self._program.walk()}
        self._program.op_versions = {name: version for name, version in OP_VERSIONS.items() if name in op_types}
        return self._program

    def get_declaration(self, name: str) -> Var:
        return self._values.get_declaration(name)

    def add_temporary(self, template: Var) -> str:
        return self._values.add_temporary(self._block, template)

    def _translate_ops(self, ops: Iterable[PirOp]) -> None:
        for op in ops:
            if handler := self._structural_handlers.get(op.name):
                handler(op)
            elif row := find_row(op.name):
                self._translate_with_row(op, row)
            elif op.name not in _IGNORED_OPS:
                self._translate_unknown_op(op)

    # Ordinary ops

    def _translate_with_row(self, pir_op: PirOp, row: Row) -> None:
        inputs, outputs = row.inputs.split(), row.outputs.split()
        if len(pir_op.operands) > len(inputs) or len(pir_op.results) > len(outputs):
            raise ModelLoadError(
                f"{pir_op.name} has {len(pir_op.operands)} operands and {len(pir_op.results)} results, "
                f"but its row has only {len(inputs)} and {len(outputs)}"
            )
        op = Op(row.type, attrs=row.translate_attrs(pir_op.attrs))
        for slot, operand in zip(inputs, pir_op.operands, strict=False):
            if slot != IGNORED_SLOT:
                _add_operand(op, slot, self._values[operand])
        for index, (slot, result) in enumerate(zip(outputs, pir_op.results, strict=False)):
            if slot == IGNORED_SLOT:
                continue
            names = self._resolve_in_place_output(pir_op) if index == 0 else ()
            names = names or self._values.declare_result(self._block, result, row.type)
            constant = None if result.id in self._mutated_ids else get_constant_elements(pir_op)
            self._values.bind_value(result.id, ValueBinding(names, constant))
            if names:
                op.outputs[slot] = list(names)
                if constant is not None:
                    self._constant_outputs[op] = names[0]
        replacement = row.then(op, self) if row.then else None
        self._block.ops.extend([op] if replacement is None else replacement)

    def _resolve_in_place_output(self, pir_op: PirOp) -> tuple[str, ...]:
        """The variable that an in-place op must write, or () if writing a new variable is equivalent."""
        mutated_id = get_mutated_operand(pir_op)
        if not mutated_id:
            return ()
        name, result_type = self._values.get_single_name(mutated_id), pir_op.results[0].type
        var = self.get_declaration(name)
        if (
            mutated_id not in self._mutated_ids
            and name not in self._overwritten_names
            and var.kind is not VarKind.TENSOR_ARRAY
        ):
            return ()
        self._overwritten_names.add(name)
        if (
            isinstance(result_type, Var)
            and var.kind is VarKind.TENSOR
            and not var.persistable
            and name not in self._feed_names
        ):
            self._values.widen_shape(name, result_type)
        return (name,)

    def _translate_unknown_op(self, pir_op: PirOp) -> None:
        """Keep an op that has no row, so that a plugin can define it or the load can report it as unsupported."""
        op_type = pir_op.name[2:] if pir_op.name.startswith(("1.", "3.")) else pir_op.name.removeprefix("custom_op.")
        inputs = [name for operand in pir_op.operands for name in self._values[operand].names]
        outputs = [name for result in pir_op.results for name in self._define_value(result, op_type)]
        op = Op(op_type, {"X": inputs} if inputs else {}, {"Out": outputs} if outputs else {}, pir_op.attrs)
        self._block.ops.append(op)

    def _define_value(self, value: PirValue, prefix: str) -> tuple[str, ...]:
        names = self._values.declare_result(self._block, value, prefix)
        self._values.bind_value(value.id, ValueBinding(names))
        return names

    def _drop_inlined_constants(self) -> None:
        used_names = {name for op in self._program.walk() for name in op.input_names} | self._overwritten_names
        for block in self._program.blocks:
            unused_ops = {
                op for op in block.ops if op in self._constant_outputs and self._constant_outputs[op] not in used_names
            }
            block.ops = [op for op in block.ops if op not in unused_ops]
            for op in unused_ops:
                del block.vars[self._constant_outputs[op]]

    # Inputs, outputs and lists

    def _translate_parameter(self, pir_op: PirOp) -> None:
        if not pir_op.attrs.get("is_saved", True):  # an RNN's dropout state, which has no record in the weights file
            self._values.bind_value(pir_op.results[0].id, ValueBinding())
            return
        name, main_block = get_name_attribute(pir_op), self._program.blocks[0]
        if name not in main_block.vars or not main_block.vars[name].persistable:
            self._values.declare_variable(main_block, name, _get_result_type(pir_op), persistable=True)
        self._values.bind_value(pir_op.results[0].id, ValueBinding((name,)))

    def _translate_feed(self, pir_op: PirOp) -> None:
        name = self._values.declare_variable(self._block, get_name_attribute(pir_op), _get_result_type(pir_op))
        self._values.bind_value(pir_op.results[0].id, ValueBinding((name,)))
        holder = self._add_holder("feed", VarKind.FEED_LIST)
        self._block.add_op("feed", {"X": holder}, {"Out": name}, col=len(self._feed_names))
        self._feed_names.add(name)

    def _translate_fetch(self, pir_op: PirOp) -> None:
        name, source_name = get_name_attribute(pir_op), self._values.get_single_name(pir_op.operands[0])
        if source_name != name:
            self._values.declare_variable(self._block, name, self.get_declaration(source_name))
            self._add_assign_op(name, source_name)
        holder = self._add_holder("fetch", VarKind.FETCH_LIST)
        self._block.add_op("fetch", {"X": name}, {"Out": holder}, col=pir_op.attrs["col"])
        for result in pir_op.results:
            self._values.bind_value(result.id, ValueBinding((name,)))

    def _add_holder(self, name: str, kind: VarKind) -> str:
        name = self._values.make_unique_name(name)
        self._program.blocks[0].add_var(name, persistable=True, kind=kind)
        return name

    def _translate_combine(self, pir_op: PirOp) -> None:
        parts = [self._values[operand] for operand in pir_op.operands]
        is_constant = all(part.constant is not None and len(part.constant) == 1 for part in parts)
        constant = [element for part in parts for element in part.constant or ()] if is_constant else None
        names = tuple(chain(*(part.names for part in parts)))
        self._values.bind_value(pir_op.results[0].id, ValueBinding(names, constant))

    def _translate_split(self, pir_op: PirOp) -> None:
        for result, name in zip(pir_op.results, self._values[pir_op.operands[0]].names, strict=True):
            self._values.bind_value(result.id, ValueBinding((name,)))

    def _translate_slice(self, pir_op: PirOp) -> None:
        name = self._values[pir_op.operands[0]].names[pir_op.attrs["index"]]
        self._values.bind_value(pir_op.results[0].id, ValueBinding((name,)))

    # Control flow

    def _translate_if(self, pir_op: PirOp) -> None:
        condition = self._values.get_single_name(pir_op.operands[0])
        results = [self._values.declare_result(self._block, result, "if") for result in pir_op.results]
        then_body, *else_bodies = pir_op.bodies
        attrs = {"sub_block": self._translate_body(then_body, results), "is_scalar_condition": True}
        if else_bodies and (results or any(op.name != "2.yield" for op in else_bodies[0].ops)):
            attrs["else_block"] = self._translate_body(else_bodies[0], results)
        elif results:
            raise ModelLoadError("an if op has results but no else branch")
        self._block.add_op("conditional_block", {"Cond": condition}, {}, **attrs)
        self._bind_values(pir_op.results, results)

    def _translate_while(self, pir_op: PirOp) -> None:
        """The operands of the op, and of its body's yield, are the condition followed by the loop-carried values."""
        (body,) = pir_op.bodies
        condition = self.add_temporary(self.get_declaration(self._values.get_single_name(pir_op.operands[0])))
        carried = [self._values.declare_result(self._block, result, "while") for result in pir_op.results]
        self._assign_in_parallel([(condition,), *carried], pir_op.operands)
        self._bind_values(body.arguments, carried)
        sub_block = self._translate_body(body, [(condition,), *carried])
        self._block.add_op("while", {"Condition": condition}, {}, sub_block=sub_block)
        self._bind_values(pir_op.results, carried)

    def _translate_pylayer(self, pir_op: PirOp) -> None:
        """A pylayer has a user-defined gradient. For inference, its forward body is inlined."""
        (body,) = pir_op.bodies
        for argument, operand in zip(body.arguments, pir_op.operands, strict=False):
            self._values.bind_value(argument.id, self._values[operand])
        self._translate_ops(body.ops[:-1])
        self._bind_values(pir_op.results, [self._values[operand].names for operand in body.ops[-1].operands])

    def _translate_body(self, pir_block: PirBlock, targets: Sequence[tuple[str, ...]]) -> BlockRef:
        outer_block = self._block
        self._block = body = self._program.add_block(outer_block.index)
        has_yield = _has_yield(pir_block)
        self._translate_ops(pir_block.ops[:-1] if has_yield else pir_block.ops)
        self._assign_in_parallel(targets, pir_block.ops[-1].operands if has_yield else [])
        self._values.unbind_body(pir_block)
        self._block = outer_block
        return BlockRef(body.index)

    def _bind_values(self, values: Sequence[PirValue], variables: Sequence[tuple[str, ...]]) -> None:
        for value, names in zip(values, variables, strict=True):
            self._values.bind_value(value.id, ValueBinding(names))

    def _assign_in_parallel(self, targets: Sequence[tuple[str, ...]], operands: Sequence[int]) -> None:
        """Copy through temporaries where needed, because a body may yield its arguments in another order."""
        sources: dict[str, str] = {}
        for names, operand in zip(targets, operands, strict=True):
            if names and (source_names := self._values[operand].names):
                sources.update(pair for pair in zip(names, source_names, strict=True) if pair[0] != pair[1])
        for target, source in list(sources.items()):
            if self.get_declaration(target).kind is VarKind.TENSOR:
                self._values.widen_shape(target, self.get_declaration(source))
            if source in sources:
                sources[target] = self.add_temporary(self.get_declaration(source))
                self._add_assign_op(sources[target], source)
        for target, source in sources.items():
            self._add_assign_op(target, source)

    def _add_assign_op(self, target: str, source: str) -> None:
        self._block.add_op("assign", {"X": source}, {"Out": target})


def _add_operand(op: Op, slot: str, operand: ValueBinding) -> None:
    name, constant = slot.strip("@[]"), operand.constant
    if slot.endswith("[]") and constant is not None:
        op.attrs[name] = list(constant)
    elif slot.startswith("@") and constant is not None and len(constant) == 1:
        op.attrs[name] = constant[0]
    elif operand.names:
        op.inputs.setdefault(name, []).extend(operand.names)


def _has_yield(body: PirBlock) -> bool:
    return bool(body.ops) and body.ops[-1].name == "2.yield"


def _get_result_type(op: PirOp) -> Var:
    (result,) = op.results
    if not isinstance(result.type, Var):
        raise ModelLoadError(f"{get_name_attribute(op)!r} is not a tensor")
    return result.type
