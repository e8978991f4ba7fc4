"""Programs, blocks, ops and variables.

Op and slot names are those of Paddle's ProgramDesc: `conv2d` reads the slots `Input` and `Filter`. A program is not in
SSA form: several ops may write one variable, and the body of a control-flow op reads and writes the variables of its
enclosing blocks.
"""

import enum
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, DTypeLike

from oarlock.program.precision import LowerPrecision
from oarlock.program.values import Stored


class VarKind(enum.Enum):
    TENSOR = "tensor"
    SELECTED_ROWS = "selected_rows"
    TENSOR_ARRAY = "tensor_array"
    FEED_LIST = "feed_list"
    FETCH_LIST = "fetch_list"
    OTHER = "other"  # step scopes, readers and other variables that hold no data in Oarlock


@dataclass(frozen=True)
class Var:
    """A variable's declaration. A dimension of -1 is dynamic; a `dtype` or `shape` of None is undeclared."""

    name: str
    dtype: np.dtype[Any] | None = None
    shape: tuple[int, ...] | None = None
    lod_level: int = 0
    persistable: bool = False
    kind: VarKind = VarKind.TENSOR


@dataclass(frozen=True)
class BlockRef:
    """The value of an attribute that refers to a block, such as the `sub_block` of a `while`."""

    index: int


@dataclass(eq=False)
class Op:
    """One operator. Slots map to variable names; attributes are plain Python values, lists of them, or a BlockRef.

    An attribute whose value is computed at run time is an input slot with the attribute's name.
    """

    type: str
    inputs: dict[str, list[str]] = field(default_factory=dict)
    outputs: dict[str, list[str]] = field(default_factory=dict)
    attrs: dict[str, Any] = field(default_factory=dict)

    def input(self, slot: str) -> str | None:
        """The first variable in an input slot, or None if the slot is absent or empty."""
        names = self.inputs.get(slot)
        return names[0] if names else None

    @property
    def input_names(self) -> list[str]:
        return [name for names in self.inputs.values() for name in names]

    @property
    def output_names(self) -> list[str]:
        return [name for names in self.outputs.values() for name in names]

    @property
    def bodies(self) -> list[int]:
        """Indexes of the blocks that this op runs."""
        return [value.index for value in self.attrs.values() if type(value) is BlockRef]

    @property
    def label(self) -> str:
        """The op's name in messages and profiles: its type and its first output."""
        names = self.output_names
        return f"{self.type}({names[0]})" if names else self.type

    def copy(self) -> "Op":
        inputs = {slot: list(names) for slot, names in self.inputs.items()}
        outputs = {slot: list(names) for slot, names in self.outputs.items()}
        return Op(self.type, inputs, outputs, dict(self.attrs))


Slots = Mapping[str, str | Sequence[str]]


@dataclass(eq=False)
class Block:
    """Ops in execution order, and their local variables. Block 0 has no parent."""

    index: int = 0
    parent: int | None = None
    vars: dict[str, Var] = field(default_factory=dict)
    ops: list[Op] = field(default_factory=list)

    def add_var(
        self, name: str, dtype: DTypeLike | None = None, shape: Sequence[int] | None = None, **fields: Any
    ) -> Var:
        numpy_dtype = None if dtype is None else np.dtype(dtype)
        self.vars[name] = Var(name, numpy_dtype, None if shape is None else tuple(shape), **fields)
        return self.vars[name]

    def add_op(self, op_type: str, inputs: Slots, outputs: Slots, **attrs: Any) -> Op:
        self.ops.append(Op(op_type, _normalise_slots(inputs), _normalise_slots(outputs), attrs))
        return self.ops[-1]


@dataclass(eq=False)
class Program:
    """Blocks, the values of the persistable variables, and the version at which each op type was saved."""

    blocks: list[Block] = field(default_factory=lambda: [Block()])
    weights: dict[str, Stored] = field(default_factory=dict)
    op_versions: dict[str, int] = field(default_factory=dict)
    format: str = "memory"  # or the file format it was read from: "fluid", "pdmodel" or "pir"
    lower_precision: LowerPrecision | None = None  # the result of `oarlock tune`

    def add_block(self, parent: int = 0) -> Block:
        self.blocks.append(Block(len(self.blocks), parent))
        return self.blocks[-1]

    def add_weight(self, name: str, value: ArrayLike) -> Var:
        self.weights[name] = array = np.asarray(value)
        return self.blocks[0].add_var(name, array.dtype, array.shape, persistable=True)

    def get_op_version(self, op_type: str) -> int:
        return self.op_versions.get(op_type, 0)

    def lineage(self, block: Block) -> Iterator[Block]:
        """The block, then its parent, and so on up to block 0."""
        yield block
        while block.parent is not None:
            block = self.blocks[block.parent]
            yield block

    def find_var(self, name: str, block: Block | None = None) -> Var | None:
        """The declaration that `name` refers to inside `block`, by default block 0."""
        return next((outer.vars[name] for outer in self.lineage(block or self.blocks[0]) if name in outer.vars), None)

    def walk(self, ops: Sequence[Op] | None = None) -> Iterator[Op]:
        """Yield `ops`, by default those of block 0, each followed by the ops of its bodies."""
        for op in self.blocks[0].ops if ops is None else ops:
            yield op
            for index in op.bodies:
                yield from self.walk(self.blocks[index].ops)

    @property
    def feed_names(self) -> list[str]:
        return [op.outputs["Out"][0] for op in self._sort_ops_by_column("feed")]

    @property
    def fetch_names(self) -> list[str]:
        return [op.inputs["X"][0] for op in self._sort_ops_by_column("fetch")]

    def copy(self) -> "Program":
        """A copy whose blocks and ops can be modified. The weight arrays are shared."""
        blocks = [replace(block, vars=dict(block.vars), ops=[op.copy() for op in block.ops]) for block in self.blocks]
        return Program(blocks, dict(self.weights), dict(self.op_versions), self.format, self.lower_precision)

    def _sort_ops_by_column(self, op_type: str) -> list[Op]:
        return sorted((op for op in self.blocks[0].ops if op.type == op_type), key=lambda op: op.attrs.get("col", 0))


def _normalise_slots(slots: Slots) -> dict[str, list[str]]:
    return {slot: [names] if isinstance(names, str) else list(names) for slot, names in slots.items()}
