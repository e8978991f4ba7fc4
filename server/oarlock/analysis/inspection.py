"""Describes a model, and its passes and steps after compilation, as plain data."""

import os
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from oarlock.compiler.plan import StepKind, walk_plan
from oarlock.formats import read_program
from oarlock.ops.support import UnsupportedOpsError, unsupported_ops
from oarlock.program import HOST, Device, Program, Var
from oarlock.runtime import Model, TensorSpec
from oarlock.runtime.context import PreparedContext
from oarlock.runtime.interpreter import Step, walk_steps
from oarlock.runtime.region_step import RegionStep
from oarlock_client.errors import ModelLoadError


@dataclass(frozen=True)
class Inspection:
    program: Program
    model: Model | None  # None if it cannot be loaded
    unsupported_ops: list[str]
    load_error: str | None  # a cause other than unsupported ops

    def as_json(self) -> dict[str, Any]:
        program, model = self.program, self.model
        summary: dict[str, Any] = {
            "format": program.format,
            "inputs": [_describe_declaration(name, program.find_var(name)) for name in program.feed_names],
            "outputs": [_describe_declaration(name, program.find_var(name)) for name in program.fetch_names],
            "weight_bytes": sum(weight.nbytes for weight in program.weights.values()),
            "ops": {"before": count_ops_by_type(program), "after": None},
            "passes": [],
            "steps": [],
            "unsupported": self.unsupported_ops,
            "problem": self.load_error,
        }
        if model is not None:
            summary["inputs"] = [_describe_spec(spec) for spec in model.inputs]
            summary["outputs"] = [_describe_spec(spec) for spec in model.outputs]
            summary["ops"]["after"] = count_ops_by_type(model.context.program)
            summary["passes"] = [vars(report) for report in model.pass_reports]
            summary["steps"] = _describe_steps(model.context.steps, map_step_devices(model.context))
        return summary


def inspect_model(path: str | os.PathLike[str], **options: Any) -> Inspection:
    """If unsupported ops or missing weights prevent loading, the result still describes the program."""
    try:
        program = read_program(path)
    except ModelLoadError as error:
        program = read_program(path, weights=False)
        return Inspection(program, None, sorted(set(unsupported_ops(program))), str(error))
    try:
        return Inspection(program, Model(program, **options), [], None)
    except UnsupportedOpsError as error:
        return Inspection(program, None, error.problems, None)


def count_ops_by_type(program: Program) -> dict[str, int]:
    return dict(Counter(op.type for op in program.walk() if op.type not in ("feed", "fetch")).most_common())


def get_step_category(step: Step) -> str:
    """The engine's name for a region, and otherwise the kind of step."""
    if isinstance(step, RegionStep):
        return step.engine.name
    return {StepKind.HOST_KERNEL: "host", StepKind.TRANSFER: "transfer"}.get(step.kind, "control flow")


def map_step_devices(context: PreparedContext) -> dict[Step, Device]:
    """The device that each step runs on. For a transfer, it is the destination."""
    devices: dict[Step, Device] = {}
    for step, planned in zip(walk_steps(context.steps), walk_plan(context.compiled.plan), strict=True):
        if isinstance(step, RegionStep):
            devices[step] = step.engine.device
        else:
            devices[step] = planned.outputs[0].device if step.kind is StepKind.TRANSFER else HOST
    return devices


def _describe_steps(steps: Sequence[Step], devices: Mapping[Step, Device]) -> list[dict[str, Any]]:
    return [
        {
            "label": step.label,
            "runs_on": get_step_category(step),
            "device": str(devices[step]),
            "ops": [op.label for op in step.ops],
            "reads": list(step.inputs),
            "writes": list(step.outputs),
            "frees": list(step.dead_after),
            "bodies": [_describe_steps(body, devices) for body in step.bodies],
        }
        for step in steps
    ]


def _describe_spec(spec: TensorSpec) -> dict[str, Any]:
    return {"name": spec.name, "dtype": str(spec.dtype), "shape": list(spec.shape), "lod_level": spec.lod_level}


def _describe_declaration(name: str, var: Var | None) -> dict[str, Any]:
    if TensorSpec.is_declared(var):
        return _describe_spec(TensorSpec.from_declaration(name, var))
    return {"name": name, "dtype": None, "shape": None, "lod_level": 0}
