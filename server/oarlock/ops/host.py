"""Calls a host kernel at run time."""

from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

from oarlock.ops.arguments import BoundArgument
from oarlock.ops.registry import OpDefinition
from oarlock.program import DeviceTensor, LoDTensor, Op, Stored
from oarlock_client.errors import InvalidArgumentError


def propagate_lod(result: Any, lod: list[list[int]]) -> Any:
    """`result` with `lod` attached, if it has no LoD and its row count matches `lod`."""
    if lod and type(result) in (np.ndarray, DeviceTensor) and result.shape[:1] == (lod[-1][-1],):
        return result.with_lod(lod) if type(result) is DeviceTensor else LoDTensor.unchecked(result, lod)
    return result


class HostCall:
    """One op bound to its host kernel. Constant arguments are converted once."""

    def __init__(self, definition: OpDefinition, op: Op, constants: Mapping[str, Stored]) -> None:
        self._definition, self._op = definition, op
        self._constants = constants
        arguments = definition.bind(op)
        self._runtime_arguments = [
            argument for argument in arguments if any(name not in constants for name in argument.names)
        ]
        self._constant_arguments = {
            argument.parameter.name: _convert_argument(argument, constants.get)
            for argument in arguments
            if self._is_constant(argument)
        }
        self._lod_source = definition.get_lod_source(arguments)
        self._has_mixed_arguments = any(
            name in constants for argument in self._runtime_arguments for name in argument.names
        )
        self.inputs = tuple(
            dict.fromkeys(
                name for argument in self._runtime_arguments for name in argument.names if name not in constants
            )
        )

    def _is_constant(self, argument: BoundArgument) -> bool:
        return all(name in self._constants for name in argument.names)

    def __call__(self, find_variable: Callable[[str], Stored | None]) -> dict[str, Stored]:
        def find_constant_or_variable(name: str) -> Stored | None:
            return self._constants[name] if name in self._constants else find_variable(name)

        find_value = find_constant_or_variable if self._has_mixed_arguments else find_variable
        runtime_arguments = {
            argument.parameter.name: _convert_argument(argument, find_value) for argument in self._runtime_arguments
        }
        return_value = self._definition.function(**self._constant_arguments, **runtime_arguments)
        lod_source = find_value(self._lod_source) if self._lod_source else None
        lod = lod_source.lod if isinstance(lod_source, LoDTensor) else []
        return {
            name: propagate_lod(np.asarray(result) if isinstance(result, np.generic) else result, lod)
            for name, result in self._definition.pair_outputs(self._op, return_value)
            if result is not None
        }


def _convert_argument(argument: BoundArgument, find_value: Callable[[str], Stored | None]) -> Any:
    parameter = argument.parameter
    if not argument.names:
        return argument.value
    values = []
    takes_lod, needs_lod = parameter.takes_lod, parameter.needs_lod
    for name in argument.names:
        value = find_value(name)
        if value is None and type(None) not in parameter.accepted_classes:
            raise InvalidArgumentError(f"{name!r} has no value")
        if isinstance(value, LoDTensor) and not (takes_lod and value.lod):
            value = value.data
        if type(value) is np.ndarray and needs_lod:
            raise InvalidArgumentError(f"{name!r} must have a LoD, but has none")
        values.append(value)
    if not parameter.is_slot:
        return parameter.from_arrays(values)
    return values if parameter.is_list else values[0]
