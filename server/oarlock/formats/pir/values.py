"""Maps PIR's numbered values to named variables."""

from dataclasses import dataclass, replace
from typing import Any

from oarlock.formats.pir.document import ABSENT_ID, PirBlock, PirOp, PirValue
from oarlock.program import Block, Var
from oarlock_client.errors import ModelLoadError

NAME_ATTRIBUTES = {"1.data": "name", "1.feed": "name", "1.fetch": "name", "0.parameter": "parameter_name"}


@dataclass(frozen=True)
class ValueBinding:
    """A value's variables (none for an absent operand, several for a list), and its elements if it is constant."""

    names: tuple[str, ...] = ()
    constant: list[Any] | None = None


class ValueTable:
    """Inputs, outputs and parameters keep Paddle's names. Any other value is named after its op and id."""

    def __init__(self, main_block: PirBlock, operand_limit: int) -> None:
        self._bindings = {ABSENT_ID: ValueBinding()}
        self._declaring_blocks: dict[str, Block] = {}
        self._remaining_operand_count = operand_limit
        self._temporary_count = 0
        self._reserved_names = {get_name_attribute(op) for op in main_block.walk() if op.name in NAME_ATTRIBUTES}
        input_names = {
            get_name_attribute(op) for op in main_block.walk() if op.name in NAME_ATTRIBUTES and op.name != "1.fetch"
        }
        fetch_ops = (
            op for op in reversed(main_block.ops) if op.name == "1.fetch" and get_name_attribute(op) not in input_names
        )
        self._fetch_name_by_id = {op.operands[0]: get_name_attribute(op) for op in fetch_ops}

    def __getitem__(self, value_id: int) -> ValueBinding:
        if value_id not in self._bindings:
            raise ModelLoadError(f"value {value_id} is read where it is not defined")
        binding = self._bindings[value_id]
        # A reference to a list takes a few bytes of the file, whatever the list's length. Limit the expanded size.
        self._remaining_operand_count -= len(binding.names) + len(binding.constant or ())
        if self._remaining_operand_count < 0:
            raise ModelLoadError("the total operand count, with lists expanded, exceeds the file's size in bytes")
        return binding

    def get_single_name(self, value_id: int) -> str:
        names = self[value_id].names
        if len(names) != 1:
            raise ModelLoadError(f"value {value_id} must be 1 tensor, got {len(names)}")
        return names[0]

    def bind_value(self, value_id: int, binding: ValueBinding) -> None:
        if value_id == ABSENT_ID:
            return
        if value_id in self._bindings:
            raise ModelLoadError(f"value {value_id} is defined twice")
        self._bindings[value_id] = binding

    def unbind_body(self, body: PirBlock) -> None:
        """Remove the bindings of a body's values, which go out of scope."""
        for value in (*body.arguments, *(result for op in body.ops for result in op.results)):
            if value.id != ABSENT_ID:
                self._bindings.pop(value.id, None)

    def declare_result(self, block: Block, value: PirValue, prefix: str) -> tuple[str, ...]:
        """Declare the variables that will hold a result."""
        if value.type is None or value.id == ABSENT_ID:
            return ()
        if isinstance(value.type, list):
            names = (self.make_unique_name(f"{prefix}.{value.id}.{index}") for index in range(len(value.type)))
            return tuple(
                self.declare_variable(block, name, template) for name, template in zip(names, value.type, strict=True)
            )
        name = self._fetch_name_by_id.get(value.id) or self.make_unique_name(f"{prefix}.{value.id}")
        return (self.declare_variable(block, name, value.type),)

    def add_temporary(self, block: Block, template: Var) -> str:
        self._temporary_count += 1
        return self.declare_variable(block, self.make_unique_name(f"temporary.{self._temporary_count}"), template)

    def declare_variable(self, block: Block, name: str, template: Var, persistable: bool = False) -> str:
        if name in self._declaring_blocks:
            raise ModelLoadError(f"two values are named {name!r}")
        block.vars[name] = Var(name, template.dtype, template.shape, template.lod_level, persistable, template.kind)
        self._declaring_blocks[name] = block
        return name

    def get_declaration(self, name: str) -> Var:
        return self._declaring_blocks[name].vars[name]

    def widen_shape(self, name: str, other: Var) -> None:
        """Generalise the declared shape of variable `name` so that it also covers the shape of `other`."""
        var = self.get_declaration(name)
        if var.shape is None or other.shape is None or len(var.shape) != len(other.shape):
            shape = None
        else:
            size_pairs = zip(var.shape, other.shape, strict=True)
            shape = tuple(size if size == other_size else -1 for size, other_size in size_pairs)
        self._declaring_blocks[name].vars[name] = replace(var, shape=shape)

    def make_unique_name(self, name: str) -> str:
        while name in self._reserved_names:
            name += "_"
        return name


def get_name_attribute(op: PirOp) -> str:
    name = op.attrs[NAME_ATTRIBUTES[op.name]]
    if not isinstance(name, str) or not name:
        raise ModelLoadError(f"a {op.name} op has no name")
    return name
