"""A variant is one way to run a region: a compiled graph, or a wrapper that splits, validates or transfers."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import Any

import numpy as np

from oarlock.compiler.lowering import LoweredRegion
from oarlock.compiler.plan import PlannedStep
from oarlock.compiler.region import RegionCompiler, VariantConfig
from oarlock.engines import CompiledGraph
from oarlock.ops.host import propagate_lod
from oarlock.ops.lowering.value import LodSource
from oarlock.program import HOST, Array, DeviceTensor, LoDTensor
from oarlock.runtime.data_transform import transfer_value
from oarlock.runtime.interpreter import RunState
from oarlock_client.errors import InvalidArgumentError


class Variant(ABC):
    config: VariantConfig

    @abstractmethod
    def compute_outputs(self, values: Sequence[Any]) -> list[Any]:
        """`values` are the region's inputs, with their LoD."""

    def run(self, values: Sequence[Any], state: RunState) -> list[Any]:
        results = self.compute_outputs(values)
        name = self.config.engine.name
        state.engine_runs[name] = state.engine_runs.get(name, 0) + 1
        return results


class GraphVariant(Variant):
    """Passes LoD offsets to a compiled graph, and afterwards checks index ranges and attaches LoD."""

    def __init__(
        self, lowered: LoweredRegion, graph: CompiledGraph, config: VariantConfig, input_names: Sequence[str]
    ) -> None:
        self.graph, self.config = graph, config
        self._input_indexes = indexes = {name: index for index, name in enumerate(input_names)}
        self._sources = [indexes[source] if isinstance(source, str) else source for source in lowered.input_sources]
        self._takes_inputs_in_order = self._sources == list(range(len(input_names)))
        self._lod_sources = [
            (output_index, indexes[source.variable], source)
            for output_index, source in enumerate(lowered.lod_sources)
            if source is not None
        ]
        self._range_checks = lowered.range_checks

    @classmethod
    def compile_region(
        cls, compiler: RegionCompiler, lowered: LoweredRegion, config: VariantConfig, **options: Any
    ) -> "GraphVariant":
        """`options` are those of `RegionCompiler.compile_graph`."""
        return cls(lowered, compiler.compile_graph(lowered, config, **options), config, compiler.input_names)

    def compute_outputs(self, values: Sequence[Any]) -> list[Any]:
        return self.finish_outputs(self.graph.run(self.make_graph_inputs(values)), values)

    def make_graph_inputs(self, values: Sequence[Any]) -> list[Any]:
        data = [value.data if type(value) is LoDTensor else value for value in values]
        if self._takes_inputs_in_order:
            return data
        return [data[s] if isinstance(s, int) else self._get_offsets(s, values) for s in self._sources]

    def finish_outputs(self, results: list[Any], values: Sequence[Any]) -> list[Any]:
        if self._range_checks:
            self._check_ranges(results.pop())
        for output_index, input_index, source in self._lod_sources:
            if type(values[input_index]) is not np.ndarray:
                results[output_index] = propagate_lod(results[output_index], self._resolve_lod(source, values))
        return results

    def _resolve_lod(self, source: LodSource, values: Sequence[Any]) -> list[list[int]]:
        return source.resolve(lambda name: getattr(values[self._input_indexes[name]], "lod", []))

    def _get_offsets(self, source: LodSource, values: Sequence[Any]) -> Array:
        if not (lod := self._resolve_lod(source, values)):
            level_count = len(self._resolve_lod(LodSource(source.variable), values))
            others = ", as must the tensors it is joined with" if source.parts else ""
            raise InvalidArgumentError(
                f"{source.variable!r} needs a LoD of at least {source.dropped + 1} level(s){others}, "
                f"but has {level_count}"
            )
        return np.array(lod[-1], np.int64)

    def _check_ranges(self, extremes: Array) -> None:
        rows = extremes.reshape(-1, 4).tolist()
        for format_error, (minimum, maximum, low, high) in zip(self._range_checks, rows, strict=True):
            if minimum <= maximum and (minimum < low or maximum >= high):
                raise InvalidArgumentError(format_error(minimum if minimum < low else maximum, low, high))


class TransferringVariant(Variant):
    """Runs a host variant for a region that was planned on a device, copying its inputs and outputs."""

    def __init__(self, host_variant: Variant, step: PlannedStep) -> None:
        assert step.engine is not None
        self.config, self._host_variant, self._engine = host_variant.config, host_variant, step.engine
        self._device_outputs = [output.device != HOST for output in step.outputs]
        self._transfer_count = sum(location.device != HOST for location in (*step.inputs, *step.outputs))

    def compute_outputs(self, values: Sequence[Any]) -> list[Any]:
        engine = self._engine
        inputs = [transfer_value(value, engine) if type(value) is DeviceTensor else value for value in values]
        results = zip(self._host_variant.compute_outputs(inputs), self._device_outputs, strict=True)
        return [transfer_value(result, engine) if is_on_device else result for result, is_on_device in results]

    def run(self, values: Sequence[Any], state: RunState) -> list[Any]:
        state.transfer_count += self._transfer_count
        return super().run(values, state)
