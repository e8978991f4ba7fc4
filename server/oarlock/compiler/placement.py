"""Gives each value a device, and inserts a transfer wherever a step reads a copy that is not up to date.

A region on a device reads and writes device copies, except of shape arithmetic. Every other step uses host copies.
"""

from collections.abc import Collection, Iterable, Iterator, Mapping
from dataclasses import dataclass, replace
from typing import TypeAlias

from oarlock.compiler.plan import Location, Plan, PlannedStep, StepKind, walk_plan
from oarlock.engines import Engine
from oarlock.ops.inference import InferredOpInfo
from oarlock.ops.types import SMALL
from oarlock.program import HOST, Device, Op, Program
from oarlock.program.dataflow import SHAPE_READING_OPS

# The devices whose copy of a variable is up to date. A variable that is absent has only its host copy.
_ValidCopies: TypeAlias = dict[str, tuple[Device, ...]]


def find_shape_variables(
    program: Program, op_info: Mapping[Op, InferredOpInfo], entry_names: Collection[str], engine: Engine
) -> set[str]:
    """The small tensors computed from shapes and constants alone, such as loop counters. They stay on the host."""
    if engine.device == HOST:
        return set()
    ops = [op for op in program.walk() if not op.bodies]
    names = {name for op in ops for name in op_info[op].outputs} - set(entry_names)
    previous_count = None
    while len(names) != previous_count:  # a loop can carry data back to an earlier op
        previous_count = len(names)
        for op in ops:
            if not _is_shape_arithmetic(op, op_info[op], names):
                names.difference_update(op_info[op].outputs)
    return names


def _is_shape_arithmetic(op: Op, info: InferredOpInfo, shape_variables: set[str]) -> bool:
    if any(tensor.size is None or tensor.size > SMALL for tensor in info.outputs.values()):
        return False
    reads_data = any(tensor.const is None and name not in shape_variables for name, tensor in info.inputs.items())
    return op.type in SHAPE_READING_OPS or not reads_data


def place_values(plan: Plan, engine: Engine, shape_variables: Collection[str], fetch_names: Iterable[str]) -> Plan:
    """The fetched variables end on the host. Liveness analysis later removes the transfers that nothing reads."""
    if engine.device == HOST:
        return plan
    placer = _Placer(engine, shape_variables)
    return placer.insert_transfers(placer.assign_devices(plan), {}, map(Location, fetch_names))


@dataclass(frozen=True)
class _Placer:
    engine: Engine
    shape_variables: Collection[str]

    def assign_devices(self, plan: Plan) -> Plan:
        return tuple(map(self._assign_step_devices, plan))

    def _assign_step_devices(self, step: PlannedStep) -> PlannedStep:
        if step.engine is self.engine:
            return replace(step, inputs=self._move_to_device(step.inputs), outputs=self._move_to_device(step.outputs))
        if not step.bodies:
            return step
        # Whichever body runs, and however often, each result must be in one known location afterwards.
        bodies = tuple(map(self.assign_devices, step.bodies))
        on_device = {
            output.variable: output
            for body in bodies
            for inner in body
            for output in inner.outputs
            if output.device != HOST
        }
        outputs = tuple(own if own in step.inputs else on_device.get(own.variable, own) for own in step.outputs)
        return replace(step, outputs=outputs, bodies=bodies)

    def _move_to_device(self, locations: Iterable[Location]) -> tuple[Location, ...]:
        device = self.engine.device
        return tuple(Location(name, HOST if name in self.shape_variables else device) for name, _ in locations)

    def insert_transfers(self, plan: Plan, valid: _ValidCopies, required_at_end: Iterable[Location]) -> Plan:
        steps: list[PlannedStep] = []
        for step in plan:
            steps += self._make_transfers(step.inputs, valid)
            if step.bodies:
                steps += self._make_transfers(_list_body_prerequisites(step), valid)
                valid.update((name, (device,)) for name, device in step.outputs)
                bodies = tuple(self.insert_transfers(body, dict(valid), step.outputs) for body in step.bodies)
                step = replace(step, bodies=bodies)
            steps.append(step)
            valid.update((name, (device,)) for name, device in step.outputs)
        return (*steps, *self._make_transfers(required_at_end, valid))

    def _make_transfers(self, required: Iterable[Location], valid: _ValidCopies) -> Iterator[PlannedStep]:
        for target in required:
            devices = valid.get(target.variable, (HOST,))
            if target.device not in devices:
                valid[target.variable] = (*devices, target.device)
                yield PlannedStep(StepKind.TRANSFER, (), (target._replace(device=devices[0]),), (target,), self.engine)


def _list_body_prerequisites(step: PlannedStep) -> list[Location]:
    """The earlier value of each result, since a body may not run, and what a loop would copy in every iteration."""
    if step.kind is not StepKind.WHILE:
        return list(step.outputs)
    written = {output.variable for output in step.outputs}
    read = (location for inner in walk_plan(step.bodies[0]) for location in inner.inputs)
    return [*step.outputs, *(location for location in read if location.variable not in written)]
