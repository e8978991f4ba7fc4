"""Applies the policy to one region: records usage, compiles variants, and routes each run to one of them."""

import functools
import logging
import time
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple, TypeAlias

from oarlock.compiler.lowering import LoweredRegion
from oarlock.compiler.region import RegionCompiler, VariantConfig
from oarlock.runtime.autotune import policy
from oarlock.runtime.autotune.batch_split import (
    RowSplitVariant,
    SequenceSplitVariant,
    are_sequences_independent,
    count_sequence_parts,
)
from oarlock.runtime.autotune.benchmark import VariantBenchmark
from oarlock.runtime.autotune.policy import Decision, RegionTraits, ShapeUsage, Strategy
from oarlock.runtime.autotune.validation import OutputValidator, ValidatedVariant, needs_validation
from oarlock.runtime.autotune.variant_cache import CacheEntry, VariantCache, run_compile_job
from oarlock.runtime.interpreter import RunState
from oarlock.runtime.variant import GraphVariant, Variant

log = logging.getLogger("oarlock.runtime")

Shapes: TypeAlias = tuple[tuple[int, ...], ...]
UsageKey: TypeAlias = tuple[Shapes | None, bool]  # None for varied shapes; and whether the cores are saturated

_MAX_TRACKED_SHAPES = 1024
_RUNS_BETWEEN_DYNAMIC_BENCHMARKS = 2000
_STATIC_QUANTILE = 0.2


class _Candidate(NamedTuple):
    variant: Variant
    entry: CacheEntry | None  # None for the fallback variant, when it serves varied shapes
    nbytes: int = 0


class _CompiledVariant(NamedTuple):
    variant: GraphVariant
    validator: OutputValidator | None
    nbytes: int

    def add_validation(self, variant: Variant) -> Variant:
        """`variant` is this one or a wrapper around it."""
        return variant if self.validator is None else ValidatedVariant(variant, self.validator)


@dataclass(slots=True)
class _Selection:
    """The candidates for one class of runs. Once one has won, the others are dropped."""

    benchmark: VariantBenchmark[_Candidate]
    entry: CacheEntry | None = None  # for a static shape, accounts for all its candidates
    run_count: int = 0


class VariantSelector:
    def __init__(
        self,
        compiler: RegionCompiler,
        traits: RegionTraits,
        fallback: Variant,
        cache: VariantCache,
        clock: Callable[[], float] = time.monotonic,
    ) -> None:
        self._compiler, self._traits, self._fallback, self._cache, self._clock = (
            compiler,
            traits,
            fallback,
            cache,
            clock,
        )
        self._device = traits.fallback_engine.device
        self._static_selections: dict[UsageKey, _Selection] = {}
        self._dynamic_selections: dict[tuple[int, bool, bool], _Selection] = {}  # by size, saturation and splitting
        self._dynamic_variants: dict[VariantConfig, tuple[_CompiledVariant, CacheEntry]] = {}
        self._usage: dict[UsageKey, ShapeUsage] = {}
        self._dynamic_seconds = 0.0
        self._splits_rows = False

    def run(self, values: Sequence[Any], state: RunState) -> list[Any]:
        traits, start_time = self._traits, self._clock()
        is_saturated = state.single_threaded and traits.core_count > 1
        shapes = None if traits.reads_lod else tuple([value.shape for value in values])
        if (selection := self._static_selections.get((shapes, is_saturated))) is not None:
            if (winner := selection.benchmark.winner) is not None and winner.entry is not None:  # the usual case
                winner.entry.last_used = start_time
                return winner.variant.run(values, state)
            return self._run_selection(selection, values, state, start_time)
        results = self._run_dynamic(values, state, is_saturated, start_time)
        seconds = self._clock() - start_time
        run_count = 0 if shapes is None else self._record_usage((shapes, is_saturated), start_time, seconds)
        if run_count < policy.MIN_RECURRING_RUN_COUNT and not traits.is_static:
            self._record_usage((None, is_saturated), start_time, seconds)
        self._dynamic_seconds += seconds
        return results

    def compile_for_seen_shapes(self) -> None:
        self._cache.wait_for_job()
        for key, usage in list(self._usage.items()):
            if key[0] is not None:
                run_compile_job(functools.partial(self._compile_variants, key, usage))

    def is_benchmarking(self, since: float) -> bool:
        """Whether a shape that has run since then still has several candidates."""
        selections = list(self._static_selections.values())
        return any(s.benchmark.winner is None and s.entry and s.entry.last_used >= since for s in selections)

    def release_variants(self) -> None:
        entries = [selection.entry for selection in list(self._static_selections.values()) if selection.entry]
        self._cache.evict_entries([*entries, *(entry for _, entry in list(self._dynamic_variants.values()))])
        self._usage.clear()

    def _run_selection(
        self, selection: _Selection, values: Sequence[Any], state: RunState, start_time: float, work: int = 1
    ) -> list[Any]:
        benchmark = selection.benchmark
        candidate, is_measured = (benchmark.winner, False) if benchmark.winner else benchmark.choose_candidate()
        if candidate.entry is not None:
            candidate.entry.last_used = start_time
        results = candidate.variant.run(values, state)
        if is_measured and not self._cache.is_compiling:  # a compilation takes a core
            benchmark.record_run(candidate, self._clock() - start_time, work)
            if benchmark.winner is not None:
                self._commit_winner(selection, benchmark.winner)
        return results

    def _commit_winner(self, selection: _Selection, winner: _Candidate) -> None:
        log.debug("%s: %s won", self._compiler.step.ops[-1].label, winner.variant.config)
        selection.benchmark = VariantBenchmark([winner])
        if selection.entry is not None:
            self._cache.resize_entry(selection.entry, winner.nbytes)

    def _run_dynamic(self, values: Sequence[Any], state: RunState, is_saturated: bool, start_time: float) -> list[Any]:
        if self._traits.reads_lod:
            is_splittable = count_sequence_parts(values, 1) > 0 and self._are_sequences_independent
        else:
            may_split = self._splits_rows and not is_saturated
            is_splittable = may_split and policy.get_common_row_count([value.shape for value in values]) > 1
        if not self._dynamic_variants and not is_splittable:
            return self._fallback.run(values, state)
        work = sum([value.nbytes for value in values]) or 1
        key, selections = (work.bit_length(), is_saturated, is_splittable), self._dynamic_selections
        selection = selections.get(key)
        if selection is None or selection.run_count > _RUNS_BETWEEN_DYNAMIC_BENCHMARKS:
            selection = selections[key] = self._make_dynamic_selection(is_saturated, is_splittable)
        selection.run_count += 1
        return self._run_selection(selection, values, state, start_time, work)

    def _make_dynamic_selection(self, is_saturated: bool, is_splittable: bool) -> _Selection:
        variants = dict(self._dynamic_variants)
        strategies = policy.list_dynamic_strategies(
            self._traits, [self._fallback.config, *variants], is_saturated=is_saturated, is_splittable=is_splittable
        )
        return _Selection(VariantBenchmark([self._make_candidate(s, variants, is_saturated) for s in strategies]))

    def _make_candidate(
        self,
        strategy: Strategy,
        variants: Mapping[VariantConfig, tuple[_CompiledVariant, CacheEntry]],
        is_saturated: bool,
    ) -> _Candidate:
        compiled, entry = variants.get(strategy.config, (None, None))
        variant = self._fallback if compiled is None else compiled.variant
        if strategy.splits_batch and self._traits.reads_lod:
            variant = SequenceSplitVariant(variant, 1 if is_saturated else self._traits.core_count)
        elif strategy.splits_batch and compiled is not None:
            variant = RowSplitVariant(compiled.variant)
        return _Candidate(variant if compiled is None else compiled.add_validation(variant), entry)

    @functools.cached_property
    def _are_sequences_independent(self) -> bool:
        return are_sequences_independent(self._compiler)

    def _record_usage(self, key: UsageKey, start_time: float, seconds: float) -> int:
        """Count a run on a dynamic variant, and start a compilation if the policy says so. Returns the run count."""
        is_static = key[0] is not None
        if (usage := self._usage.get(key)) is None:
            if len(self._usage) >= _MAX_TRACKED_SHAPES:
                self._usage.clear()
            multiplier = policy.get_compile_cost_multiplier(self._traits, is_static=is_static, is_saturated=key[1])
            usage = self._usage[key] = ShapeUsage(start_time, multiplier, self._dynamic_seconds)
        usage.run_count += 1
        usage.seconds += seconds
        usage.min_seconds = min(usage.min_seconds, seconds)
        decision = policy.decide_compilation(self._traits, usage, self._dynamic_seconds, is_static=is_static)
        if decision is Decision.RESET:
            self._usage.pop(key, None)
        elif decision is Decision.COMPILE and self._cache.submit_job(lambda: self._compile_variants(key, usage)):
            usage.compile_cost_multiplier *= policy.RETRY_BACKOFF_FACTOR
        return usage.run_count

    def _compile_variants(self, key: UsageKey, usage: ShapeUsage) -> None:
        shapes, is_saturated = key
        log.debug("compiling variants for shapes %s, is_saturated=%s", shapes or "that vary", is_saturated)
        if shapes is None:
            self._compile_dynamic_variants(usage, is_saturated)
        elif key not in self._static_selections:
            self._compile_static_variants(shapes, usage, is_saturated)

    def _compile_dynamic_variants(self, usage: ShapeUsage, is_saturated: bool) -> None:
        configs = policy.choose_dynamic_configs(self._traits, usage, is_saturated=is_saturated)
        if policy.repays_other_engines(self._traits, usage) and (split := self._get_split_config(usage, is_saturated)):
            self._splits_rows = True
            configs.append(split)
        lower_region = functools.cache(self._compiler.lower_region)
        for config in configs:
            if config == self._fallback.config or config in self._dynamic_variants:
                continue
            if compiled := self._compile_within_budget(lower_region(), config, usage):
                on_evict = functools.partial(self._remove_dynamic_variant, config)
                entry = CacheEntry(self._device, compiled.nbytes, self._clock(), on_evict)
                self._dynamic_variants[config] = compiled, entry
                self._cache.add_entry(entry)
                self._dynamic_selections = {}

    def _remove_dynamic_variant(self, config: VariantConfig) -> None:
        del self._dynamic_variants[config]
        self._dynamic_selections = {}

    def _compile_static_variants(self, shapes: Shapes, usage: ShapeUsage, is_saturated: bool) -> None:
        compiler, traits, key = self._compiler, self._traits, (shapes, is_saturated)
        lowered = compiler.lower_for_shapes(shapes)
        jobs = [
            (lowered, config, 0) for config in policy.choose_static_configs(traits, usage, is_saturated=is_saturated)
        ]
        row_count = policy.get_common_row_count(shapes)
        if row_count > 1 and (split_config := self._get_split_config(usage, is_saturated)):
            rows_per_part = policy.choose_rows_per_part(row_count, traits.core_count, usage.min_seconds)
            part_shapes = [(rows_per_part, *shape[1:]) for shape in shapes]
            jobs.insert(0, (compiler.lower_for_shapes(part_shapes), split_config, rows_per_part))

        candidates: list[_Candidate] = []
        entry = CacheEntry(self._device, 0, 0.0, functools.partial(self._static_selections.pop, key, None))
        for lowered, config, rows_per_part in jobs:
            if traits.is_static and config == self._fallback.config and not config.engine.specialises_recurring_graphs:
                candidates.append(_Candidate(self._fallback, entry))
            elif compiled := self._compile_within_budget(lowered, config, usage, entry.nbytes, is_recurring=True):
                variant = RowSplitVariant(compiled.variant, rows_per_part) if rows_per_part else compiled.variant
                candidates.append(_Candidate(compiled.add_validation(variant), entry, compiled.nbytes))
                entry.nbytes += compiled.nbytes
        if candidates:
            entry.last_used = self._clock()
            self._static_selections[key] = _Selection(VariantBenchmark(candidates, _STATIC_QUANTILE), entry)
            self._cache.add_entry(entry)
            self._usage.pop(key, None)

    def _get_split_config(self, usage: ShapeUsage, is_saturated: bool) -> VariantConfig | None:
        config = policy.choose_split_config(self._traits, usage, is_saturated=is_saturated)
        return config if config and self._compiler.are_rows_independent else None

    def _compile_within_budget(
        self,
        lowered: LoweredRegion,
        config: VariantConfig,
        usage: ShapeUsage,
        reserved_bytes: int = 0,
        is_recurring: bool = False,
    ) -> _CompiledVariant | None:
        """None if the cache cannot make room for the variant and `reserved_bytes`."""
        estimate = self._compiler.estimate_bytes(lowered, config)
        if not self._cache.free_space(self._device, reserved_bytes + estimate, usage.first_seen):
            return None
        variant = GraphVariant.compile_region(self._compiler, lowered, config, is_recurring=is_recurring)
        nbytes = estimate if variant.graph.nbytes is None else variant.graph.nbytes
        if nbytes > estimate and not self._cache.free_space(self._device, reserved_bytes + nbytes, usage.first_seen):
            return None
        label = self._compiler.step.ops[-1].label
        validator = OutputValidator(self._fallback, label) if needs_validation(lowered, config.engine) else None
        return _CompiledVariant(variant, validator, nbytes)
