"""The layers that can run in a lower precision, their estimated costs, and the value ranges of their inputs."""

import math
from collections import defaultdict
from collections.abc import Iterable, Sequence

import numpy as np

from oarlock.ops.inference import InferredOpInfo, infer_types
from oarlock.passes.precision import int8_input, is_layer, layer_name
from oarlock.program import Op
from oarlock.program.precision import Precision
from oarlock.runtime import Model
from oarlock.tuning.samples import Sample

_MULTIPLY_ADDS_PER_ELEMENT = 16  # moving an element through memory takes about as long as this many multiply-adds
_MAX_FETCH_COUNT = 64  # fetched variables are all in memory at once
_COVERAGE_QUANTILE = 0.99  # the fraction of the samples whose extremes a range must cover


def estimate_layer_costs(model: Model, precision: Precision, sample: Sample) -> dict[str, float]:
    """The relative time of each layer for the shapes of `sample`, in execution order."""
    context = model.context
    sample_types = {
        name: context.compiled.entry_types[name].with_shape(tensor.shape) for name, tensor in sample.feeds.items()
    }
    op_info = infer_types(context.program, context.compiled.entry_types | sample_types)
    costs: defaultdict[str, float] = defaultdict(float)
    for op in context.program.walk() if precision == "bfloat16" else _find_int8_inputs(model):
        if is_layer(context.compiled.op_info[op]):
            costs[layer_name(op)] += _estimate_op_cost(op, op_info[op])
    return costs


def calibrate_ranges(model: Model, samples: Iterable[Sample]) -> dict[str, tuple[float, float]]:
    """The range of each variable that an int8 layer would read. An outlier sample does not widen it."""
    names, samples = list(dict.fromkeys(_find_int8_inputs(model).values())), list(samples)
    extremes = defaultdict(list)
    for start in range(0, len(names), _MAX_FETCH_COUNT):
        for sample in samples:
            for name, tensor in sample.run_model(model, names[start : start + _MAX_FETCH_COUNT]).items():
                extremes[name].append((np.min(np.asarray(tensor), initial=0), np.max(np.asarray(tensor), initial=0)))
    ranges = {name: _compute_range(values) for name, values in extremes.items()}
    return {name: (low, high) for name, (low, high) in ranges.items() if 1e-20 < high - low < math.inf}


def find_quantised_inputs(model: Model, layers: Iterable[str]) -> set[str]:
    layer_names = set(layers)
    return {input_name for op, input_name in _find_int8_inputs(model).items() if layer_name(op) in layer_names}


def _compute_range(extremes: Sequence[tuple[float, float]]) -> tuple[float, float]:
    lows, highs = np.transpose(extremes)
    low = np.quantile(lows, 1 - _COVERAGE_QUANTILE, method="lower")
    high = np.quantile(highs, _COVERAGE_QUANTILE, method="higher")
    return float(low), float(high)


def _find_int8_inputs(model: Model) -> dict[Op, str]:
    """Excludes layers inside control flow, whose variables cannot be fetched, and a layer that reads an image input.

    A pipeline folds its normalisation into that layer, and it has too few channels to gain from int8.
    """
    context = model.context
    input_names = {op: int8_input(op, context.compiled.op_info[op]) for op in context.program.blocks[0].ops}
    image_inputs = {spec.name for spec in model.inputs if len(spec.shape) == 4}
    return {op: input_name for op, input_name in input_names.items() if input_name and input_name not in image_inputs}


def _estimate_op_cost(op: Op, op_info: InferredOpInfo) -> float:
    def count_elements(shape: Sequence[int | None]) -> int:
        return math.prod(dim or 1 for dim in shape)

    output_shape = op_info.outputs[op.output_names[0]].shape
    weight_size = max((tensor.const.size for tensor in op_info.inputs.values() if tensor.const is not None), default=0)
    channel_count = count_elements(output_shape[1:2] if "conv" in op.type else output_shape[-1:])
    input_size = sum(count_elements(tensor.shape) for tensor in op_info.inputs.values())
    output_size = count_elements(output_shape)
    return weight_size * output_size / channel_count + _MULTIPLY_ADDS_PER_ELEMENT * (input_size + output_size)
