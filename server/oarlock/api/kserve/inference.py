"""An inference request, for either transport. The protocol has no LoD, so each level is sent as a separate tensor.

The offsets of `x` are named `x.lod`. Its inner levels are `x.lod.1`, `x.lod.2` and so on.
"""

import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from oarlock.program import Array, LoDTensor, Tensor
from oarlock.runtime import TensorSpec
from oarlock.serving.inference_service import InferenceService
from oarlock.serving.request_context import RequestContext
from oarlock_client import codec
from oarlock_client.errors import InvalidArgumentError

_OFFSET_DTYPE = np.dtype("int64")
_LEVEL_NAME = re.compile(r"(.*)\.lod|(.+)\.lod\.([1-9])", re.DOTALL)


class _LodLevel(NamedTuple):
    tensor_name: str
    level: int


def run_inference(
    service: InferenceService,
    context: RequestContext,
    inputs: Iterable[tuple[str, Array]],
    requested_outputs: Sequence[str],
) -> dict[str, Array]:
    """An output that has a LoD is returned with its levels, whether or not they were requested."""
    arrays: dict[str, Array] = {}
    for name, array in inputs:
        if name in arrays:
            raise InvalidArgumentError(f"tensor {name!r} appears twice")
        arrays[name] = array
    input_levels, output_levels = _parse_level_names(arrays), _parse_level_names(requested_outputs)
    output_specs: Sequence[TensorSpec] = ()
    if input_levels or output_levels:  # a model's own tensor may have such a name
        _, servable = service.describe_model(context.model_name, context.model_version)
        output_specs = servable.outputs
        for levels, specs in ((input_levels, servable.inputs), (output_levels, output_specs)):
            for spec in specs:
                levels.pop(spec.name, None)
    feeds = _attach_lods(arrays, input_levels) if input_levels else arrays
    if not requested_outputs:
        return _detach_lods(service.run_model(context, feeds))
    fetch = [output_levels[name].tensor_name if name in output_levels else name for name in requested_outputs]
    outputs = _detach_lods(service.run_model(context, feeds, list(dict.fromkeys(fetch))))
    for name, (tensor_name, level) in output_levels.items():
        if name not in outputs:
            if not any(spec.name == tensor_name and level < spec.lod_level for spec in output_specs):
                raise InvalidArgumentError(f"the model has no output {name!r}: {tensor_name!r} has no such LoD level")
            outputs[name] = np.empty(0, _OFFSET_DTYPE)  # declared, but this run produced none
    unrequested_names = set(fetch) - set(requested_outputs)
    return {name: outputs[name] for name in (*requested_outputs, *outputs) if name not in unrequested_names}


def apply_timeout(context: RequestContext, timeout_microseconds: Any) -> None:
    if type(timeout_microseconds) is not int or not 0 <= timeout_microseconds < 2**64:
        raise InvalidArgumentError("the parameter 'timeout' must be a non-negative integer number of microseconds")
    if timeout_microseconds:
        context.apply_timeout(timeout_microseconds / 1e6)


def add_lod_specs(specs: Iterable[TensorSpec]) -> Iterator[TensorSpec]:
    for spec in specs:
        yield spec
        for level in range(spec.lod_level):
            yield TensorSpec(_format_level_name(spec.name, level), _OFFSET_DTYPE, (-1,), 0)


def _attach_lods(arrays: Mapping[str, Array], levels: Mapping[str, _LodLevel]) -> dict[str, Tensor]:
    feeds: dict[str, Any] = {name: array for name, array in arrays.items() if name not in levels}
    lods: dict[str, dict[int, list[int]]] = {}
    for name, (tensor_name, level) in levels.items():
        offsets = arrays[name]
        if offsets.ndim != 1 or offsets.dtype.kind not in "iu":
            raise InvalidArgumentError(
                f"tensor {name!r} must be a vector of INT32 or INT64 offsets, not {offsets.dtype} {list(offsets.shape)}"
            )
        lods.setdefault(tensor_name, {})[level] = offsets.tolist()
    for name, lod in lods.items():
        if name not in feeds:
            raise InvalidArgumentError(f"the request has a LoD for {name!r}, but no tensor of that name")
        if max(lod) >= len(lod):
            raise InvalidArgumentError(f"tensor {_format_level_name(name, max(lod))!r} requires each level above it")
        feeds[name] = codec.with_lod(name, feeds[name], [lod[level] for level in range(len(lod))])
    return feeds


def _detach_lods(outputs: Mapping[str, Tensor]) -> dict[str, Array]:
    arrays = {}
    for name, value in outputs.items():
        if isinstance(value, LoDTensor):
            arrays[name] = codec.to_raw(name, value.data)
            for level, offsets in enumerate(value.lod):
                arrays[_format_level_name(name, level)] = np.array(offsets, _OFFSET_DTYPE)
        else:
            arrays[name] = codec.to_raw(name, value)
    return arrays


def _format_level_name(tensor_name: str, level: int) -> str:
    return f"{tensor_name}.lod.{level}" if level else f"{tensor_name}.lod"


def _parse_level_names(names: Iterable[str]) -> dict[str, _LodLevel]:
    return {
        name: _LodLevel(match[2], int(match[3])) if match[3] else _LodLevel(match[1], 0)
        for name in names
        if ".lod" in name and (match := _LEVEL_NAME.fullmatch(name))
    }
