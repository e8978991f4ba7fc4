"""A translated graph: a flat list of PyTorch calls, each followed by the release of its dead operands."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

from oarlock.engines.base import EngineError
from oarlock.engines.pytorch.tensors import TORCH_ERRORS

ERROR_FLAGS = "<error flags>"  # the key of a run's list of out-of-range flags


class Instruction(NamedTuple):
    function: Callable[..., Any]
    inputs: tuple[str, ...]
    outputs: tuple[str, ...]
    op_type: str
    node_name: str = ""
    dead_after: tuple[str, ...] = ()


@dataclass(frozen=True)
class TorchProgram:
    constants: dict[str, Any]
    inputs: tuple[str, ...]
    instructions: tuple[Instruction, ...]
    outputs: tuple[str, ...]

    def run(self, inputs: Iterable[Any]) -> list[Any]:
        values = self.constants.copy()
        values.update(zip(self.inputs, inputs, strict=True))
        try:
            for function, input_keys, output_keys, op_type, node_name, dead_after in self.instructions:
                try:
                    result = function(*[values[key] for key in input_keys])
                except TORCH_ERRORS as error:
                    raise EngineError(f"{op_type} node {node_name}: {error}") from None
                if isinstance(result, (list, tuple)):
                    values.update(zip(output_keys, result, strict=False))
                else:
                    values[output_keys[0]] = result
                for key in dead_after:
                    del values[key]
            return [values[key] for key in self.outputs]
        finally:
            values.clear()  # an exception's traceback would keep the device's memory allocated


def add_lifetimes(instructions: Sequence[Instruction], outputs: Iterable[str]) -> tuple[list[Instruction], set[str]]:
    """Drop unused instructions, and set `dead_after` on the rest. Also returns the keys that they read from outside."""
    live, kept = set(outputs), []
    for instruction in reversed(instructions):
        if not live.isdisjoint(instruction.outputs):
            used = dict.fromkeys((*instruction.inputs, *instruction.outputs))
            kept.append(instruction._replace(dead_after=tuple(key for key in used if key not in live)))
            live.difference_update(instruction.outputs)
            live.update(instruction.inputs)
    return kept[::-1], live
