"""A step that runs many ops in one engine call."""

import logging
import threading
import time
from collections.abc import Hashable, Sequence
from pathlib import Path
from typing import Any

from oarlock.compiler.lowering import LoweredRegion
from oarlock.compiler.plan import CompiledProgram, PlannedStep
from oarlock.compiler.region import RegionCompiler, VariantConfig
from oarlock.config.options import Options
from oarlock.engines import DiskCache, Engine, EngineError
from oarlock.ops.types import TensorType, Unsupported
from oarlock.program import HOST
from oarlock.runtime.autotune.policy import RegionTraits, choose_fallback_engine
from oarlock.runtime.autotune.selector import VariantSelector
from oarlock.runtime.autotune.variant_cache import VariantCache
from oarlock.runtime.interpreter import RunState, Step, StepResults
from oarlock.runtime.scope import Scope
from oarlock.runtime.variant import GraphVariant, TransferringVariant, Variant
from oarlock.system.cpu import get_cpu_budget
from oarlock_client.errors import InvalidArgumentError, ModelLoadError, ResourceExhaustedError

log = logging.getLogger("oarlock.runtime")


class RegionStep(Step):
    """Its fallback variant has dynamic shapes and can serve any run. A selector, if it has one, may use others."""

    def __init__(self, compiled: CompiledProgram, planned: PlannedStep, options: Options, cache: VariantCache) -> None:
        ops = planned.ops
        super().__init__(planned, ops[0].label if len(ops) == 1 else f"{ops[0].label} to {ops[-1].label}")
        assert planned.engine is not None
        self.engine = planned.engine  # the reference engine instead, if this one cannot compile the region
        self._reference_engine = compiled.engines.reference
        self._reference_variants: dict[Hashable, Variant] = {}
        self._lock = threading.Lock()

        is_compute_intensive = any(compiled.op_info[op].is_compute_intensive for op in ops)
        is_accelerated = self.engine is not self._reference_engine
        thread_count = (options.threads or get_cpu_budget()) if is_compute_intensive or is_accelerated else 1
        self.compiler = RegionCompiler(
            compiled.program, compiled.op_info, planned, thread_count, _open_disk_cache(options)
        )
        gains_from_variants = is_compute_intensive or self.engine.device != HOST
        gains_from_variants |= is_accelerated and compiled.engines.is_automatic
        is_autotuned = gains_from_variants and options.autotune and not options.op_by_op
        engines = _list_candidate_engines(compiled, planned) if is_autotuned else (self.engine,)

        start_time = time.monotonic()
        lowered = self.compiler.lower_region()
        self.fallback_variant = self._compile_fallback(lowered, choose_fallback_engine(engines))
        compile_seconds = time.monotonic() - start_time
        if self.engine is not planned.engine:
            engines = (self.engine,)
        for engine in engines:
            engine.load_library()
        self._uses_only_reference = all(engine.is_reference for engine in engines)
        self._supports_empty_tensors = all(engine.supports_empty_tensors for engine in engines)
        self.selector: VariantSelector | None = None
        if is_autotuned and self.engine.device == planned.engine.device:
            traits = RegionTraits(
                engines,
                self.fallback_variant.config.engine,
                thread_count if self.engine.device == HOST else 1,
                compile_seconds,
                is_static=lowered.graph.is_static,
                reads_lod=lowered.reads_lod,
                is_recurrent=lowered.reads_lod or any(op.type == "rnn" for op in ops),
            )
            self.selector = VariantSelector(self.compiler, traits, self.fallback_variant, cache)

    def run(self, scope: Scope, state: RunState) -> StepResults:
        variables = scope.variables
        try:
            values: list[Any] = [variables[name] for name in self.inputs]
        except KeyError as error:
            name = self.compiler.input_names[self.inputs.index(error.args[0])]
            raise InvalidArgumentError(f"{self.label} reads {name!r}, which has no value") from None
        try:
            if not self._supports_empty_tensors and not all([value.nbytes for value in values]):  # noqa: C419
                results = self._get_reference_variant(values).run(values, state)
            else:
                results = (self.selector or self.fallback_variant).run(values, state)
        except EngineError as error:
            results = self._retry_on_reference(values, state, error)
        return zip(self.outputs, results)  # noqa: B905 (the keyword costs more than the rest of a small step)

    def release_variants(self) -> None:
        if self.selector is not None:
            self.selector.release_variants()

    def _compile_fallback(self, lowered: LoweredRegion, engine: Engine) -> Variant:
        try:
            return self._compile_variant(lowered, VariantConfig(engine))
        except EngineError as error:
            if engine.is_reference or (engine.device != HOST and error.is_out_of_memory):
                raise ModelLoadError(f"{self.label} cannot be compiled: {error}") from error
            self.engine = self._reference_engine
            log.warning("%s cannot compile %s, so it runs on %s: %s", engine.name, self.label, self.engine.name, error)
            return self._compile_fallback(lowered, self.engine)

    def _compile_variant(self, lowered: LoweredRegion, config: VariantConfig) -> Variant:
        variant, planned = GraphVariant.compile_region(self.compiler, lowered, config), self.compiler.step
        assert planned.engine is not None
        return variant if config.engine.device == planned.engine.device else TransferringVariant(variant, planned)

    def _retry_on_reference(self, values: list[Any], state: RunState, error: EngineError) -> list[Any]:
        """The reference engine decides whether inputs are invalid. Another engine may be recovering from a concurrent
        run's failure, and control flow can change a value's rank or dtype, which needs another lowering.
        """
        if not error.is_out_of_memory and (not self._uses_only_reference or self._find_unexpected_types(values)):
            try:
                results = self._get_reference_variant(values).run(values, state)
                log.debug("%s succeeded on %s after an error: %s", self.label, self._reference_engine.name, error)
                return results
            except (EngineError, Unsupported) as reference_error:
                error = EngineError(str(reference_error))
        inputs = list(zip(self.compiler.input_names, values, strict=True))[:8]
        shapes = ", ".join(f"{name!r} {list(value.shape)}" for name, value in inputs)
        error_type = ResourceExhaustedError if error.is_out_of_memory else InvalidArgumentError
        raise error_type(f"the model cannot run on {shapes}: {error}") from error

    def _find_unexpected_types(self, values: Sequence[Any]) -> dict[str, TensorType]:
        return {
            name: TensorType.like(value).dynamic()
            for name, value in zip(self.compiler.input_names, values, strict=True)
            if not self.compiler.input_types[name].accepts(value)
        }

    def _get_reference_variant(self, values: Sequence[Any]) -> Variant:
        """A variant on the reference engine for the dtypes and ranks of `values`."""
        unexpected_types = self._find_unexpected_types(values)
        if not unexpected_types and self.fallback_variant.config.engine.is_reference:
            return self.fallback_variant
        key = tuple((name, tensor.dtype, tensor.rank) for name, tensor in unexpected_types.items())
        with self._lock:
            if key not in self._reference_variants:
                config = VariantConfig(self._reference_engine, single_threaded=True)
                self._reference_variants[key] = self._compile_variant(
                    self.compiler.lower_region(unexpected_types), config
                )
            return self._reference_variants[key]


def _list_candidate_engines(compiled: CompiledProgram, planned: PlannedStep) -> tuple[Engine, ...]:
    """The engines among which autotuning may choose, the preferred one first."""
    preferred, reference, is_automatic = compiled.engines
    signatures = [compiled.op_info[op].signature for op in planned.ops]
    if is_automatic and all(signature and preferred.supports_graph(signature) for signature in signatures):
        return preferred, reference
    assert planned.engine is not None
    return (planned.engine,)


def _open_disk_cache(options: Options) -> DiskCache | None:
    return DiskCache(Path(options.cache_dir).expanduser(), options.cache_dir_bytes) if options.cache_dir else None
