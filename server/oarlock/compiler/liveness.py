"""Finds each value's last reader, and removes the steps and region outputs that nothing reads."""

from collections.abc import Iterable
from dataclasses import replace

from oarlock.compiler.plan import Location, Plan, PlannedStep, StepKind
from oarlock.program import Program
from oarlock.program.dataflow import has_effect


def analyse_liveness(program: Program, plan: Plan, fetch_names: Iterable[str]) -> Plan:
    return _analyse_block(program, plan, set(map(Location, fetch_names)))[0]


def _analyse_block(program: Program, plan: Plan, live: set[Location]) -> tuple[Plan, set[Location]]:
    """Walks backwards from what is `live` at the end. Also returns what is live at the start."""
    steps = []
    for step in reversed(plan):
        if live.isdisjoint(step.outputs) and not any(has_effect(program, op) for op in step.ops):
            continue  # such as shape arithmetic whose result is a constant in its readers
        written = step.outputs
        if step.bodies:
            step = _analyse_bodies(program, step, live)
        elif step.kind is StepKind.REGION:
            step = replace(step, outputs=tuple(output for output in written if output in live))
        dead_after = tuple(used for used in dict.fromkeys((*step.inputs, *step.outputs)) if used not in live)
        steps.append(replace(step, dead_after=dead_after))
        if not step.bodies:  # a body may not run, and then the earlier value is still needed
            live.difference_update(written)
        live.update(step.inputs)
    return tuple(reversed(steps)), live


def _analyse_bodies(program: Program, step: PlannedStep, live_after: set[Location]) -> PlannedStep:
    """A body passes on what is live after its step and, in a loop, what the next iteration reads."""
    needed = live_after | _find_free_reads([step]) if step.kind is StepKind.WHILE else live_after
    outputs = tuple(output for output in step.outputs if output in needed)
    bodies, live_at_start = zip(*(_analyse_block(program, body, set(outputs)) for body in step.bodies), strict=True)
    return replace(
        step, inputs=tuple(sorted(set(step.inputs).union(*live_at_start), key=str)), outputs=outputs, bodies=bodies
    )


def _find_free_reads(steps: Iterable[PlannedStep]) -> set[Location]:
    """What the steps may read before they write it."""
    free: set[Location] = set()
    written: set[Location] = set()
    for step in steps:
        free |= set(step.inputs).union(*map(_find_free_reads, step.bodies)) - written
        if not step.bodies:
            written.update(step.outputs)
    return free
