"""Profiles a run: the time of each step, and inside each region the time of each engine layer."""

import re
import tempfile
import time
from collections import defaultdict
from collections.abc import Iterable, Mapping
from contextlib import nullcontext
from dataclasses import dataclass
from typing import Any, NamedTuple

import onnx

from oarlock.analysis.inspection import get_step_category
from oarlock.compiler.region import VariantConfig
from oarlock.engines import EngineError
from oarlock.engines.base import LayerTime
from oarlock.program import HOST, DeviceTensor, Stored, Tensor
from oarlock.runtime import Model
from oarlock.runtime.interpreter import RunState, Step
from oarlock.runtime.region_step import RegionStep
from oarlock.runtime.scope import Scope
from oarlock.runtime.variant import GraphVariant

_GRAPH_NAME = re.compile(r"[^\s,]+?\)/\d+|(?<![A-Za-z0-9.])(?:v|out)\d+")  # of a node, or of a value


class StepCall(NamedTuple):
    """One execution of a step. Times are seconds, from the start of the run."""

    step: Step
    start: float
    seconds: float
    depth: int
    live_bytes: int  # at its start


class StepTime(NamedTuple):
    """The field names are the keys in the output of `oarlock profile --json`."""

    label: str
    runs_on: str
    depth: int
    calls: int
    seconds: float  # of all its calls in the median run


class ProfiledLayer(NamedTuple):
    ops: list[str]  # the Paddle ops that it computes; empty if the engine inserted or renamed it
    kernel: str
    seconds: float  # of one call


@dataclass(frozen=True)
class Profile:
    seconds: float  # of the median run
    calls: list[StepCall]  # of that run, in order
    steps: dict[Step, StepTime]
    layers: Mapping[Any, list[ProfiledLayer]]

    def as_json(self) -> dict[str, Any]:
        steps = [
            step._asdict() | {"layers": [layer._asdict() for layer in self.layers.get(key, ())]}
            for key, step in self.steps.items()
        ]
        return {"seconds": self.seconds, "steps": steps}


def profile_model(model: Model, feeds: Mapping[str, Tensor], runs: int) -> Profile:
    model.specialise(feeds)
    timed_runs = sorted((_time_run(model, feeds) for _ in range(runs)), key=lambda timed_run: timed_run[0])
    seconds, calls = timed_runs[len(timed_runs) // 2]
    calls_by_step = defaultdict(list)
    for call in calls:
        calls_by_step[call.step].append(call)
    steps = {
        step: StepTime(
            step.label,
            get_step_category(step),
            step_calls[0].depth,
            len(step_calls),
            sum(call.seconds for call in step_calls),
        )
        for step, step_calls in calls_by_step.items()
    }
    layers = {
        region: _profile_layers(region, values, runs) for region, values in _capture_region_inputs(model, feeds).items()
    }
    return Profile(seconds, calls, steps, layers)


def _time_run(model: Model, feeds: Mapping[str, Tensor]) -> tuple[float, list[StepCall]]:
    calls: list[StepCall] = []
    depth, engine = 0, model.context.compiled.engines.preferred

    def observe_step(step: Step, scope: Scope, state: RunState) -> Iterable[tuple[str, Stored]]:
        nonlocal depth
        live_bytes, start = state.gc.live_bytes, time.perf_counter()
        depth += 1
        # Leaving the stream waits for a GPU, whose time would otherwise be attributed to a later transfer.
        with nullcontext() if step.bodies else engine.use_stream():
            results = step.run(scope, state)
        depth -= 1
        calls.append(StepCall(step, start - run_start, time.perf_counter() - start, depth, live_bytes))
        return results

    run_start = time.perf_counter()
    model.run_observed(feeds, observe_step)
    return time.perf_counter() - run_start, sorted(calls, key=lambda call: (call.start, call.depth))


def _capture_region_inputs(model: Model, feeds: Mapping[str, Tensor]) -> dict[RegionStep, list[Any]]:
    """The inputs of each region's first call."""
    inputs: dict[RegionStep, list[Any]] = {}

    def observe_step(step: Step, scope: Scope, state: RunState) -> Iterable[tuple[str, Stored]]:
        if isinstance(step, RegionStep) and step not in inputs:
            inputs[step] = [scope[name] for name in step.inputs]
        return step.run(scope, state)

    model.run_observed(feeds, observe_step)
    return inputs


def _profile_layers(region: RegionStep, values: list[Any], run_count: int) -> list[ProfiledLayer]:
    """Profiling slows an engine, so the layers are timed in a separately compiled variant."""
    compiler, types = region.compiler, region.compiler.input_types
    if any(isinstance(value, DeviceTensor) for value in values) and region.engine.device == HOST:
        return []  # the device's engine could not compile it
    inputs = zip(compiler.input_names, values, strict=True)
    if not all(value.nbytes and types[name].accepts(value) for name, value in inputs):
        return []
    lowered = compiler.lower_for_shapes([value.shape for value in values])
    with tempfile.TemporaryDirectory() as directory, region.engine.use_stream():
        try:
            config = VariantConfig(region.engine)
            variant = GraphVariant.compile_region(compiler, lowered, config, profile_directory=directory)
            for _ in range(1 + max(run_count, 3)):
                variant.compute_outputs(values)
        except EngineError:
            return []
        times = variant.graph.get_layer_times()
    nodes = {name: node for node in lowered.graph.model.graph.node for name in (node.name, *node.output)}
    # Engines drop the Identity before each output, and give its name to the node before it.
    nodes |= {name: nodes[source] for name in lowered.graph.outputs if (source := nodes[name].input[0]) in nodes}
    labels = {op.label for op in region.compiler.program.walk(region.ops)}
    return [
        ProfiledLayer(
            [label for label in _find_op_labels(layer, nodes) if label in labels], layer.kernel, layer.seconds
        )
        for layer in times
    ]


def _find_op_labels(layer: LayerTime, nodes: Mapping[str, onnx.NodeProto]) -> list[str]:
    """Each ONNX node is named after its Paddle op."""
    names = [] if layer.kernel.startswith("Reorder") else _GRAPH_NAME.findall(layer.source)
    layer_nodes = [nodes.get(name) or onnx.NodeProto(name=name) for name in names]  # `nodes` lacks those of a loop body
    # ONNX Runtime names a convolution after the last of the nodes that it has fused into it.
    while layer.kernel in ("Conv", "FusedConv") and layer_nodes and layer_nodes[0].op_type != "Conv":
        if not (producers := [nodes[name] for name in layer_nodes[0].input if name in nodes]):
            break
        layer_nodes.insert(0, min(producers, key=lambda node: node.op_type != "Conv"))
    return list(dict.fromkeys(node.name.rpartition("/")[0] for node in layer_nodes))
