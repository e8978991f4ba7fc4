"""Binds an op's input slots and attributes to the parameters of its definition.

Positional parameters are input slots and keyword-only parameters are attributes. Matching ignores case and underscores,
so `rois_num` is the slot `RoisNum` and `lambda_` is the attribute `lambda`.

An op may supply any attribute as input tensors instead. A lowering receives a Python value if those tensors are
constant. Otherwise it receives a Value if its annotation allows one (`Ints`, `Floats`, `Scalar`), and the op is
rejected if not. A host kernel always receives Python values. A list parameter with a default is declared as `axes:
Sequence[int] = ()`, and receives a list.
"""

import functools
import inspect
import types
import typing
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, TypeAlias

import numpy as np

from oarlock.ops.lowering.builder import Builder
from oarlock.ops.lowering.value import Value
from oarlock.ops.types import Unsupported
from oarlock.program import LoDTensor, Op

Ints: TypeAlias = Sequence[int] | Value  # a list, or an int64 vector
Floats: TypeAlias = Sequence[float] | Value  # a list, or a vector
Scalar: TypeAlias = float | Value  # a Value has rank 0; an integer stays an exact Python int

REQUIRED = inspect.Parameter.empty


@functools.lru_cache(maxsize=4096)
def plain(name: str) -> str:
    return name.replace("_", "").lower()


@dataclass(frozen=True)
class OpParameter:
    name: str
    is_slot: bool
    slots: tuple[str, ...]  # normalised names of the slots that can supply it, highest priority first
    default: Any
    is_list: bool
    accepted_classes: frozenset[Any]  # the classes in its annotation, those inside `list[...]` included

    @property
    def takes_lod(self) -> bool:
        return LoDTensor in self.accepted_classes

    @property
    def needs_lod(self) -> bool:
        return self.takes_lod and np.ndarray not in self.accepted_classes

    def convert_attribute(self, value: Any) -> Any:
        """Model files store scalars where lists are expected and vice versa, and integers as floats."""
        if isinstance(value, np.ndarray | np.generic):
            value = value.ravel().tolist()
        if Any in self.accepted_classes or value is None:
            return value
        items = list(value) if isinstance(value, list | tuple) else [value]
        if int in self.accepted_classes and float not in self.accepted_classes:
            items = [int(item) if isinstance(item, float) else item for item in items]
        if self.is_list:
            return items
        if len(items) > 1 or (not items and self.default is REQUIRED):
            raise Unsupported(f"attribute {self.name} must have 1 element, got {len(items)}")
        return items[0] if items else self.default

    def from_arrays(self, arrays: Sequence[Any]) -> Any:
        return self.convert_attribute([item for array in arrays for item in np.asarray(array).ravel().tolist()])

    def convert_values(self, builder: Builder, values: Sequence[Value]) -> Any:
        if all(value.const is not None for value in values):
            return self.from_arrays([value.const for value in values])
        if Value not in self.accepted_classes:
            raise Unsupported(f"{self.name} must be constant at load, but is computed at run time")
        if not self.is_list:
            return builder.scalar(values[0])
        if len(values) > 1:  # one tensor per element, whose length may not be statically known to be 1
            values = [builder.reshape(value, [1]) if value.type.size is None else value for value in values]
        if int in self.accepted_classes:
            return builder.ints(values)
        return builder.Concat(*(builder.flatten(builder.like(values[0], value)) for value in values), axis=0)


@dataclass(frozen=True)
class BoundArgument:
    """A parameter bound to one op: the input variables that supply it or, if there are none, its value."""

    parameter: OpParameter
    names: Sequence[str]
    value: Any


def list_parameters(
    function: Callable[..., Any], skipped_count: int, operands: Mapping[str, Sequence[str]]
) -> list[OpParameter]:
    annotations = typing.get_type_hints(function)
    formals = list(inspect.signature(function).parameters.values())[skipped_count:]
    slot_names = {plain(formal.name) for formal in formals if formal.kind is not formal.KEYWORD_ONLY}
    parameters = []
    for formal in formals:
        is_slot = formal.kind is not formal.KEYWORD_ONLY
        own_slots = [plain(formal.name)] if is_slot or plain(formal.name) not in slot_names else []
        slots = (*map(plain, operands.get(formal.name, ())), *own_slots)
        accepted_classes = _get_annotation_classes(annotations[formal.name])
        parameters.append(
            OpParameter(
                formal.name,
                is_slot,
                slots,
                formal.default,
                not accepted_classes.isdisjoint({list, Sequence}),
                accepted_classes,
            )
        )
    return parameters


def _get_annotation_classes(annotation: Any) -> frozenset[Any]:
    origin = typing.get_origin(annotation)
    if origin in (types.UnionType, typing.Union, list, Sequence):
        return frozenset({origin}).union(*map(_get_annotation_classes, typing.get_args(annotation)))
    return frozenset({np.ndarray if getattr(origin, "__name__", "") == "NDArray" else origin or annotation})


def bind_arguments(parameters: Sequence[OpParameter], op: Op) -> list[BoundArgument]:
    slots = {plain(slot): names for slot, names in op.inputs.items() if names}
    attrs = {plain(name): value for name, value in op.attrs.items()}
    arguments = []
    for parameter in parameters:
        names = next((slots[slot] for slot in parameter.slots if slot in slots), ())
        value: Any
        if names:
            value = None
        elif Op in parameter.accepted_classes:
            value = op
        elif not parameter.is_slot and plain(parameter.name) in attrs:
            value = parameter.convert_attribute(attrs[plain(parameter.name)])
        elif parameter.default is REQUIRED:
            raise Unsupported(f"required {'input' if parameter.is_slot else 'attribute'} {parameter.name} is missing")
        else:
            value = list(parameter.default) if isinstance(parameter.default, tuple) else parameter.default
        arguments.append(BoundArgument(parameter, names, value))
    return arguments
