"""The compiler's result: which steps run, in what order, on what device, and what is dead after each."""

import enum
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import NamedTuple, TypeAlias

from oarlock.compiler.tensor_spec import TensorSpec
from oarlock.engines import Engine, EngineSelection
from oarlock.ops.inference import InferredOpInfo
from oarlock.ops.types import TensorType
from oarlock.passes import PassReport
from oarlock.program import HOST, Device, Op, Program


class Location(NamedTuple):
    """A variable's copy on one device. A variable can have a copy on the host and one on a GPU at once."""

    variable: str
    device: Device = HOST

    @property
    def key(self) -> str:
        """The copy's name in a scope."""
        return self.variable if self.device == HOST else f"{self.variable}@{self.device}"


class StepKind(enum.Enum):
    REGION = "region"  # lowered ops, run in one engine call
    HOST_KERNEL = "host kernel"
    TRANSFER = "transfer"  # copies its one input to its one output's device
    WHILE = "while"
    BRANCH = "branch"


@dataclass(frozen=True, eq=False)
class PlannedStep:
    kind: StepKind
    ops: tuple[Op, ...]
    inputs: tuple[Location, ...]  # without constants
    outputs: tuple[Location, ...]
    engine: Engine | None = None  # of a region or a transfer
    bodies: tuple["Plan", ...] = ()
    dead_after: tuple[Location, ...] = ()  # what this step is the last to use


Plan: TypeAlias = tuple[PlannedStep, ...]


@dataclass(frozen=True, eq=False)
class CompiledProgram:
    program: Program  # pruned and optimised
    inputs: tuple[TensorSpec, ...]
    outputs: tuple[TensorSpec, ...]
    entry_types: dict[str, TensorType]  # of the feeds and the weights
    op_info: Mapping[Op, InferredOpInfo]
    pass_reports: list[PassReport]
    engines: EngineSelection
    plan: Plan


def walk_plan(plan: Plan) -> Iterator[PlannedStep]:
    """Every step, each followed by the steps of its bodies."""
    for step in plan:
        yield step
        for body in step.bodies:
            yield from walk_plan(body)
