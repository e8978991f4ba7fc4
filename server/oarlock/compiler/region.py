"""Lowers one region for given input types, and compiles the result on an engine."""

import functools
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

from oarlock.compiler.lowering import LoweredRegion, export_region, get_input_types, lower_ops
from oarlock.compiler.plan import PlannedStep
from oarlock.engines import CompiledGraph, CompileOptions, DiskCache, Engine
from oarlock.ops.inference import InferredOpInfo
from oarlock.ops.lowering.rows import are_rows_independent
from oarlock.ops.types import TensorType
from oarlock.program import HOST, Op, Program

_KERNEL_BYTES_PER_OP = 32 << 10  # generated code and descriptors


class VariantConfig(NamedTuple):
    engine: Engine
    single_threaded: bool = False  # each run uses one core, and as many run concurrently as there are cores

    def __str__(self) -> str:
        return f"{self.engine.name}, single-threaded" if self.single_threaded else self.engine.name


@dataclass(frozen=True)
class RegionCompiler:
    program: Program
    op_info: Mapping[Op, InferredOpInfo]
    step: PlannedStep
    thread_count: int
    disk_cache: DiskCache | None = None

    @functools.cached_property
    def input_types(self) -> dict[str, TensorType]:
        """Constants included."""
        return get_input_types(self.step.ops, self.op_info)

    @functools.cached_property
    def input_names(self) -> tuple[str, ...]:
        return tuple(location.variable for location in self.step.inputs)

    @functools.cached_property
    def output_names(self) -> tuple[str, ...]:
        return tuple(location.variable for location in self.step.outputs)

    @functools.cached_property
    def has_batched_inputs(self) -> bool:
        return bool(self.input_names) and all(self.input_types[name].shape[:1] == (None,) for name in self.input_names)

    @functools.cached_property
    def are_rows_independent(self) -> bool:
        """Whether a batch can be split into parts that run separately."""
        if not self.has_batched_inputs:
            return False
        builder, values = lower_ops(self.program, self.step.ops, self.op_info, self.input_types)
        if builder.checks or len(builder.inputs) != len(self.input_names):
            return False
        return are_rows_independent(builder, [values[name] for name in self.output_names])

    def lower_region(self, overridden_types: Mapping[str, TensorType] = {}) -> LoweredRegion:
        ops = self.step.ops
        builder, values = lower_ops(self.program, ops, self.op_info, {**self.input_types, **overridden_types})
        lowered = export_region(builder, [values[name] for name in self.output_names])
        labels = {op.label for op in ops if self.op_info[op].uses_bfloat16}
        names = frozenset(value.name for node in builder.nodes if node.origin in labels for value in node.outputs)
        return replace(lowered, graph=replace(lowered.graph, bfloat16_values=names))

    def lower_for_shapes(self, shapes: Sequence[Sequence[int]]) -> LoweredRegion:
        pairs = zip(self.input_names, shapes, strict=True)
        return self.lower_region({name: self.input_types[name].with_shape(shape) for name, shape in pairs})

    def compile_graph(
        self,
        lowered: LoweredRegion,
        config: VariantConfig,
        *,
        is_recurring: bool = False,
        profile_directory: str | None = None,
    ) -> CompiledGraph:
        graph, step = lowered.graph, self.step
        device_inputs = {location.variable for location in step.inputs if location.device != HOST}
        sources = zip(graph.inputs, lowered.input_sources, strict=True)
        device_outputs = {
            name for name, output in zip(graph.outputs, step.outputs, strict=False) if output.device != HOST
        }
        options = CompileOptions(
            thread_count=1 if config.single_threaded else self.thread_count,
            stream_count=self.thread_count if config.single_threaded else 1,
            disk_cache=None if profile_directory else self.disk_cache,
            profile_directory=profile_directory,
            host_inputs=frozenset(name for name, source in sources if source not in device_inputs),
            host_outputs=frozenset(graph.outputs) - device_outputs,
            is_recurring=is_recurring,
        )
        return config.engine.compile_graph(graph, options)

    def estimate_bytes(self, lowered: LoweredRegion, config: VariantConfig) -> int:
        """The memory that a compiled graph holds: its packed weights, and activations and kernels for each stream."""
        weight_bytes = sum(array.nbytes for array in lowered.graph.weights.values())
        stream_count = self.thread_count if config.single_threaded else 1
        return weight_bytes + stream_count * (lowered.activation_bytes + _KERNEL_BYTES_PER_OP * len(self.step.ops))
