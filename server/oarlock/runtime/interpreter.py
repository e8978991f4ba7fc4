"""The run loop. Order, engines, devices and lifetimes were fixed at compile time, so it decides nothing."""

import time
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any, TypeAlias

from oarlock.compiler.plan import PlannedStep
from oarlock.runtime.garbage_collector import GarbageCollector, HostAndDeviceCollector
from oarlock.runtime.scope import Scope
from oarlock_client.errors import DeadlineExceededError

StepResults: TypeAlias = Iterable[tuple[str, Any]]


class Step(ABC):
    """The executable form of a planned step. Concurrent runs share it. Its names are keys of a scope."""

    bodies: tuple[tuple["Step", ...], ...] = ()

    def __init__(self, planned: PlannedStep, label: str) -> None:
        self.kind, self.ops, self.label = planned.kind, planned.ops, label
        self.inputs = tuple(location.key for location in planned.inputs)
        self.outputs = tuple(location.key for location in planned.outputs)
        self.dead_after = tuple(location.key for location in planned.dead_after)

    @abstractmethod
    def run(self, scope: Scope, state: "RunState") -> StepResults:
        """Returns the variables to write."""


Observer: TypeAlias = Callable[[Step, Scope, "RunState"], StepResults]  # called in place of Step.run


class RunState:
    """Everything that one run changes besides its scopes."""

    __slots__ = (
        "deadline",
        "dropped_scope_count",
        "engine_runs",
        "gc",
        "observer",
        "on_loop_iteration",
        "single_threaded",
        "transfer_count",
        "uses_default_context",
    )

    def __init__(
        self,
        gc_threshold: int = 0,
        deadline: float | None = None,
        single_threaded: bool = False,
        on_loop_iteration: Callable[[], None] | None = None,
    ) -> None:
        self.gc: GarbageCollector | HostAndDeviceCollector = GarbageCollector(gc_threshold)
        self.deadline = deadline  # by time.monotonic
        self.single_threaded = single_threaded  # other runs occupy the other cores
        self.on_loop_iteration = on_loop_iteration  # may stop a loop by raising
        self.observer: Observer | None = None
        self.engine_runs: dict[str, int] = {}  # region runs, by engine name
        self.uses_default_context = False  # counted as a cache hit with the rest of the run, under one lock
        self.dropped_scope_count = self.transfer_count = 0

    def check_deadline(self, label: str) -> None:
        if self.deadline is not None and time.monotonic() > self.deadline:
            raise DeadlineExceededError(f"the deadline passed before {label}")

    def drop_scope(self, scope: Scope) -> None:
        self.gc.discount_variables(scope.variables)
        self.dropped_scope_count += 1
        scope.drop()


def run_steps(steps: Sequence[Step], scope: Scope, state: RunState) -> None:
    variables, gc, observer = scope.variables, state.gc, state.observer
    for step in steps:
        if state.deadline is not None:
            state.check_deadline(step.label)
        gc.write_variables(variables, step.run(scope, state) if observer is None else observer(step, scope, state))
        if step.dead_after:
            gc.free_variables(variables, step.dead_after)


def walk_steps(steps: Iterable[Step]) -> Iterator[Step]:
    """Every step, each followed by the steps of its bodies."""
    for step in steps:
        yield step
        for body in step.bodies:
            yield from walk_steps(body)
