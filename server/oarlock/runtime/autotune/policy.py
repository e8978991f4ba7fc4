"""Which variants to compile, and which to benchmark. These are pure functions of measured usage.

The fallback variant always serves. Another is compiled once the runs that it could serve have taken a multiple of the
compile time:

- a shape that takes a fair share of the time gets static variants;
- long runs on varied shapes get a dynamic variant on each engine;
- runs on saturated cores get single-threaded variants;
- at low concurrency, a batch of independent rows is split across single-threaded variants, which avoids a thread
  barrier per layer;
- a large batch of sequences is split into parts of similar length.
"""

import enum
import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

from oarlock.compiler.region import VariantConfig
from oarlock.engines import Engine

MIN_RECURRING_RUN_COUNT = 5  # before a shape counts as recurring, however slow its runs are
RETRY_BACKOFF_FACTOR = 8.0  # on the multiplier, in case the cache has no room or the compilation fails

# Multiples of the compile time that runs must take before variants are compiled for them.
_STATIC_COST_MULTIPLIER = 3  # a shape has several candidates
_SINGLE_THREADED_COST_MULTIPLIER = 1
_OTHER_ENGINE_COST_MULTIPLIER = 20  # the gain is uncertain, and a benchmark on new shapes is expensive

_MIN_COMPILE_SECONDS = 0.05
_MIN_TIME_SHARE = 0.05  # of the time in dynamic variants; eventually any shape recurs, and would fill the cache
_MIN_RUN_TO_NEW_SHAPE_RATIO = 3  # in shorter runs, an engine cannot recover what a new shape costs it
_MAX_SHORT_RUN_SECONDS = 0.004  # in longer runs, the preferred engine on all cores always wins
_MIN_SPLIT_RUN_SECONDS = 0.0003  # waking another core takes a tenth of this
_MIN_PART_SECONDS = 0.002  # the parts of a split run are made this long if possible


class RegionTraits(NamedTuple):
    engines: tuple[Engine, ...]  # the preferred one first
    fallback_engine: Engine
    core_count: int
    compile_seconds: float  # of the fallback variant
    is_static: bool = False  # the fallback variant already has fixed shapes
    reads_lod: bool = False  # offsets have no fixed length, so the region gets no static variants
    is_recurrent: bool = False  # its small steps may not repay a second core, however long a run is


@dataclass(slots=True)
class ShapeUsage:
    """The runs on dynamic variants that one more variant could have served."""

    first_seen: float
    compile_cost_multiplier: float
    dynamic_seconds_before: float = 0.0  # the region's total time in dynamic variants at `first_seen`
    run_count: int = 0
    seconds: float = 0.0
    min_seconds: float = math.inf


class Decision(enum.Enum):
    WAIT = enum.auto()
    COMPILE = enum.auto()
    RESET = enum.auto()  # the shape is rare; count it from zero, so that it is noticed if it becomes common


class Strategy(NamedTuple):
    config: VariantConfig
    splits_batch: bool = False


def choose_fallback_engine(engines: Sequence[Engine]) -> Engine:
    return min(engines, key=lambda engine: engine.costs.new_shape_seconds)


def get_compile_cost_multiplier(traits: RegionTraits, *, is_static: bool, is_saturated: bool) -> float:
    if is_static:
        return _STATIC_COST_MULTIPLIER
    return _SINGLE_THREADED_COST_MULTIPLIER if is_saturated or traits.is_recurrent else _OTHER_ENGINE_COST_MULTIPLIER


def decide_compilation(traits: RegionTraits, usage: ShapeUsage, dynamic_seconds: float, *, is_static: bool) -> Decision:
    """`dynamic_seconds` is the region's total time in dynamic variants."""
    if usage.run_count < MIN_RECURRING_RUN_COUNT or not _has_repaid(traits, usage, usage.compile_cost_multiplier):
        return Decision.WAIT
    is_rare = is_static and usage.seconds < _MIN_TIME_SHARE * (dynamic_seconds - usage.dynamic_seconds_before)
    return Decision.RESET if is_rare else Decision.COMPILE


def choose_static_configs(traits: RegionTraits, usage: ShapeUsage, *, is_saturated: bool) -> list[VariantConfig]:
    is_short = usage.min_seconds < _MAX_SHORT_RUN_SECONDS
    engines = _filter_by_call_cost(traits, usage) if is_short else traits.engines[:1]
    if is_saturated:
        modes = [True]
    else:
        modes = [False, True] if (is_short or traits.is_recurrent) and traits.core_count > 1 else [False]
    return [VariantConfig(engine, single_threaded) for single_threaded in modes for engine in engines]


def choose_dynamic_configs(traits: RegionTraits, usage: ShapeUsage, *, is_saturated: bool) -> list[VariantConfig]:
    """The result may include the fallback variant's config."""
    engines = _filter_by_call_cost(traits, usage) if repays_other_engines(traits, usage) else [traits.fallback_engine]
    configs = [VariantConfig(engine, is_saturated) for engine in engines]
    if not is_saturated and traits.core_count > 1 and traits.is_recurrent:
        configs.append(VariantConfig(traits.fallback_engine, single_threaded=True))
    return configs


def repays_other_engines(traits: RegionTraits, usage: ShapeUsage) -> bool:
    """Whether runs on varied shapes are long enough, and have taken enough time, to try every engine on them."""
    preferred = traits.engines[0]
    min_mean_seconds = _MIN_RUN_TO_NEW_SHAPE_RATIO * preferred.costs.new_shape_seconds
    is_long = preferred is traits.fallback_engine or usage.seconds >= min_mean_seconds * usage.run_count
    return is_long and _has_repaid(traits, usage, _OTHER_ENGINE_COST_MULTIPLIER)


def choose_split_config(traits: RegionTraits, usage: ShapeUsage, *, is_saturated: bool) -> VariantConfig | None:
    """The variant that would run the parts of a batch with independent rows, if splitting may be faster."""
    if is_saturated or traits.core_count == 1 or usage.min_seconds < _MIN_SPLIT_RUN_SECONDS:
        return None
    return next((VariantConfig(engine, True) for engine in traits.engines if engine.can_split_batches), None)


def choose_rows_per_part(row_count: int, core_count: int, run_seconds: float) -> int:
    """Parts that load the cores evenly and are as small as is worthwhile, since small ones stay in the CPU's cache."""
    divisors = [size for size in range(1, row_count // 2 + 1) if row_count % size == 0]
    max_rows_per_core = {size: size * math.ceil(row_count / size / core_count) for size in divisors}
    balanced = [size for size in divisors if max_rows_per_core[size] == min(max_rows_per_core.values())]
    seconds_per_row = run_seconds * core_count / row_count
    return next((size for size in balanced if seconds_per_row * size >= _MIN_PART_SECONDS), balanced[-1])


def list_dynamic_strategies(
    traits: RegionTraits, configs: Sequence[VariantConfig], *, is_saturated: bool, is_splittable: bool
) -> list[Strategy]:
    """The ways to use the dynamic variants in `configs` that are worth a benchmark."""
    single_threaded = [config for config in configs if config.single_threaded]
    if is_splittable and traits.reads_lod:
        unsplit = single_threaded if is_saturated and single_threaded else configs
        return [Strategy((single_threaded or configs)[0], splits_batch=True), *map(Strategy, unsplit)]
    if is_saturated and single_threaded:
        return list(map(Strategy, single_threaded))
    split = [Strategy(config, True) for config in single_threaded if is_splittable and config.engine.can_split_batches]
    return [Strategy(config) for config in configs if traits.is_recurrent or not config.single_threaded] + split


def get_common_row_count(shapes: Sequence[Sequence[int]]) -> int:
    """The size of the first axis if all `shapes` share it, else 0."""
    sizes = {shape[0] if shape else 0 for shape in shapes}
    return sizes.pop() if len(sizes) == 1 else 0


def _has_repaid(traits: RegionTraits, usage: ShapeUsage, multiplier: float) -> bool:
    return usage.seconds >= multiplier * max(traits.compile_seconds, _MIN_COMPILE_SECONDS)


def _filter_by_call_cost(traits: RegionTraits, usage: ShapeUsage) -> Sequence[Engine]:
    """An engine cannot win if calling it takes longer than a whole run does now."""
    cheap_enough = [engine for engine in traits.engines if engine.costs.call_seconds <= usage.min_seconds]
    return cheap_enough or [traits.fallback_engine]
