"""The registry of op definitions, and the two decorators that add to it."""

import functools
import importlib
import pkgutil
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, Final, Literal, TypeAlias, TypedDict, TypeVar, Unpack

from oarlock.ops import families
from oarlock.ops.arguments import BoundArgument, OpParameter, bind_arguments, list_parameters, plain
from oarlock.ops.ignorable_attributes import is_ignorable_attribute
from oarlock.ops.types import TensorType
from oarlock.program import Op, VarKind

Function = TypeVar("Function", bound=Callable[..., Any])
TypeRule = Callable[[Op, Mapping[str, TensorType]], Any]

DefinitionVariant: TypeAlias = VarKind | Literal["complex", "dynamic rank"]

COMPLEX: Final = "complex"
DYNAMIC_RANK: Final = "dynamic rank"
FIRST_INPUT = "<first>"
CONTROL_FLOW_OPS = {"while": "Condition", "conditional_block": "Cond", "conditional_block_infer": "Cond"}


def get_condition_slot(op: Op) -> str:
    """A branch without a scalar condition runs if none of the tensors in its Input slot is empty."""
    return CONTROL_FLOW_OPS[op.type] if op.type == "while" or op.attrs.get("is_scalar_condition") else "Input"


class DefinitionOptions(TypedDict, total=False):
    outputs: Sequence[str]
    """The output slots in the function's return order; a slot of several variables is a list. Default: Out."""
    operands: Mapping[str, Sequence[str]]
    """Other slots that can supply a parameter, highest priority first: `{"shape": ["ShapeTensor", "Shape"]}`."""
    ignores: Collection[str]
    """Attributes and input slots that do not affect the result. Any other unhandled one fails the load."""
    lod: str | None
    """The parameter whose LoD propagates to outputs with the same row count. Default: the first.

    With None, the function sets the LoD itself, or its outputs have none.
    """
    random: bool
    """The result differs from run to run, so it is never folded into a constant."""
    on: DefinitionVariant
    """The ops that this definition applies to.

    A VarKind selects ops with an input of that kind, such as `assign` on a tensor array; COMPLEX, ops that read or
    write complex numbers; DYNAMIC_RANK, ops whose lowering raises DynamicRankError.
    """


@dataclass(frozen=True, eq=False)
class OpDefinition:
    function: Callable[..., Any]
    is_host: bool
    types: TypeRule | None = None
    outputs: Sequence[str] = ("Out",)
    operands: Mapping[str, Sequence[str]] = field(default_factory=dict)
    ignores: Collection[str] = ()
    lod: str | None = FIRST_INPUT
    random: bool = False
    on: DefinitionVariant = VarKind.TENSOR

    @functools.cached_property
    def parameters(self) -> list[OpParameter]:
        return list_parameters(self.function, 0 if self.is_host else 1, self.operands)

    @functools.cached_property
    def slots(self) -> set[str]:
        return {slot for parameter in self.parameters for slot in parameter.slots}

    @functools.cached_property
    def _handled_names(self) -> set[str]:
        return {plain(name) for name in (*self.ignores, *(parameter.name for parameter in self.parameters))}

    def bind(self, op: Op) -> list[BoundArgument]:
        return bind_arguments(self.parameters, op)

    def get_lod_source(self, arguments: Sequence[BoundArgument]) -> str | None:
        """The variable whose LoD propagates to the outputs."""
        for argument in arguments:
            if argument.parameter.is_slot and self.lod in (FIRST_INPUT, argument.parameter.name):
                return argument.names[0] if argument.names else None
        return None

    def list_unhandled_fields(self, op: Op) -> Iterator[str]:
        """The op's attributes and inputs that may affect the result and that this definition does not handle."""
        for name, value in op.attrs.items():
            if plain(name) not in self._handled_names and not is_ignorable_attribute(name, value):
                yield f"attribute {name}={value!r:.60}"
        for slot, names in op.inputs.items():
            if names and plain(slot) not in self.slots and plain(slot) not in self._handled_names:
                yield f"input {slot}"

    def pair_outputs(self, op: Op, return_value: Any) -> Iterator[tuple[str, Any]]:
        """Pair the op's output variables with what the function returned."""
        results_by_slot = return_value if len(self.outputs) > 1 else [return_value]
        for slot, result in zip(self.outputs, results_by_slot, strict=True):
            if (names := op.outputs.get(slot)) and result is not None:
                yield from zip(names, result if isinstance(result, list) else [result], strict=True)


_definitions: dict[str, dict[DefinitionVariant, OpDefinition]] = {}


def lowers(*op_types: str, **options: Unpack[DefinitionOptions]) -> Callable[[Function], Function]:
    """Define ops by a function from a Builder and Values to Values. `g.op.type` is the op type being lowered."""
    return lambda function: _register_definition(op_types, function, OpDefinition(function, False, None, **options))


def kernel(
    *op_types: str, types: TypeRule | None = None, **options: Unpack[DefinitionOptions]
) -> Callable[[Function], Function]:
    """Define ops that ONNX cannot express by a function on NumPy arrays, which must not modify its inputs.

    A parameter annotated `Array` receives the data without a LoD, `LoDTensor` a tensor that must have a LoD, `Tensor`
    either, and `Op` the op. `types(op, types_by_variable)` returns the outputs' TensorTypes in the same structure as
    the function's results; the default is the dtypes and ranks that the program declares.
    """
    return lambda function: _register_definition(op_types, function, OpDefinition(function, True, types, **options))


def _register_definition(op_types: Sequence[str], function: Function, definition: OpDefinition) -> Function:
    is_built_in = function.__module__.startswith(families.__name__)
    if not is_built_in:
        _load_families()  # first, so that a user's definition replaces the built-in one
    for op_type in op_types:
        variants = _definitions.setdefault(op_type, {})
        if is_built_in and definition.on in variants:
            raise ValueError(f"op type {op_type!r} has two built-in definitions for {definition.on}")
        variants[definition.on] = definition
    return function


@functools.cache
def _load_families() -> None:
    for module in pkgutil.walk_packages(families.__path__, f"{families.__name__}."):
        importlib.import_module(module.name)


def get_definitions() -> Mapping[str, Mapping[DefinitionVariant, OpDefinition]]:
    _load_families()
    return _definitions


def find_definition(op_type: str, input_kinds: Collection[DefinitionVariant] = ()) -> OpDefinition | None:
    variants = get_definitions().get(op_type, {})
    specialised = next(
        (variants[kind] for kind in input_kinds if kind is not VarKind.TENSOR and kind in variants), None
    )
    return specialised or variants.get(VarKind.TENSOR) or next(iter(variants.values()), None)
