"""Prepares and runs contexts. `Executor` and `Model` only decide which context, and in what scope."""

import gc
import threading
import weakref
from collections.abc import Collection, Iterable, Mapping, Sequence
from typing import Any

import numpy as np

from oarlock.compiler.compile import compile_program
from oarlock.compiler.tensor_spec import TensorSpec
from oarlock.config.options import Options
from oarlock.engines import EngineSelection, select_engines, trim_memory
from oarlock.program import HOST, DeviceTensor, LoDTensor, Program, Stored
from oarlock.runtime.autotune.policy import choose_fallback_engine
from oarlock.runtime.autotune.saturation import SaturationDetector
from oarlock.runtime.autotune.variant_cache import VariantCache
from oarlock.runtime.context import PreparedContext, create_steps
from oarlock.runtime.context_cache import ContextCache
from oarlock.runtime.feeds import FeedValidator
from oarlock.runtime.garbage_collector import GarbageCollector, HostAndDeviceCollector
from oarlock.runtime.interpreter import RunState, run_steps
from oarlock.runtime.scope import Scope
from oarlock.runtime.stats import Stats
from oarlock.system.cpu import get_cpu_budget
from oarlock_client.errors import InvalidArgumentError, UnavailableError

_DEVICE_CACHE_SHARE = 1 / 16  # of the device's memory, unless device_cache_bytes is set


class Runner:
    """Owns the caches and the counters. No two runners share a cache entry."""

    def __init__(self, options: Options) -> None:
        self.options = options
        self.engines = _select_engines(options)
        self.device = self.engines.preferred.device
        self.variant_cache = VariantCache(
            {self.device: self._get_device_cache_bytes(), HOST: options.compile_cache_bytes}
        )
        self.stats = Stats(self.variant_cache, self.device)
        self._saturation = SaturationDetector(options.threads or get_cpu_budget())
        self._uses_device = self.device != HOST
        self._context_caches: weakref.WeakSet[ContextCache[Any]] = weakref.WeakSet()
        self._lock = threading.Lock()
        self._is_closed = False

    def create_context_cache(self, *, counts_lookups: bool = True) -> ContextCache[Any]:
        count_result = self.stats.count_context_lookup if counts_lookups else lambda result: None
        cache: ContextCache[Any] = ContextCache(self.options.context_cache_size, count_result)
        with self._lock:
            self._context_caches.add(cache)
        return cache

    def prepare_context(
        self,
        program: Program,
        root: Scope,
        inputs: Sequence[TensorSpec],
        fetch_names: Sequence[str],
        overridden: Collection[str] = (),
        compiled_weights: Mapping[str, Stored] = {},
    ) -> PreparedContext:
        self.check_open()
        compiled = compile_program(program, inputs, fetch_names, self.options, self.engines, overridden)
        steps = create_steps(compiled, compiled.plan, self.options, self.variant_cache)
        feed_validator = FeedValidator(inputs, program, self.stats.count_transform)
        return PreparedContext(compiled, steps, root, feed_validator, tuple(fetch_names), compiled_weights)

    def run_request(self, context: PreparedContext, feeds: Mapping[str, Stored], state: RunState) -> dict[str, Any]:
        """Run on validated feeds, in a child of the context's root that is dropped afterwards."""
        scope = Scope(context.root)
        try:
            return self.run_in_scope(context, scope, state, feeds, context.fetch_names)
        finally:
            scope.drop()
            state.dropped_scope_count += 1
            self.stats.add_run(state)

    def run_in_scope(
        self,
        context: PreparedContext,
        scope: Scope,
        state: RunState,
        feeds: Mapping[str, Stored],
        fetch_names: Iterable[str],
    ) -> dict[str, Any]:
        variables = scope.variables
        state.single_threaded |= self._saturation.begin_run(state)
        try:
            state.gc.write_variables(variables, feeds.items())
            if self._uses_device:
                self._run_on_stream(context, scope, state)
            else:
                run_steps(context.steps, scope, state)
        finally:
            self._saturation.end_run(state)
        try:
            return {name: _make_writable(variables[name]) for name in fetch_names}
        except KeyError as error:
            raise InvalidArgumentError(f"with these feeds, the program never writes {error}") from None

    def check_open(self) -> None:
        if self._is_closed:
            raise UnavailableError("the executor is closed")

    def close(self) -> None:
        with self._lock:
            self._is_closed = True
            caches = list(self._context_caches)
        self.variant_cache.close()
        for cache in caches:
            cache.close()
        gc.collect()  # lowered graphs have reference cycles, and hold the weights
        trim_memory()

    def _run_on_stream(self, context: PreparedContext, scope: Scope, state: RunState) -> None:
        """Device values that GC left are removed once the stream is done with them, so no caller's scope holds one."""
        assert isinstance(state.gc, GarbageCollector)
        state.gc = HostAndDeviceCollector(state.gc)
        try:
            with self.engines.preferred.use_stream():
                run_steps(context.steps, scope, state)
        finally:
            for name in [name for name, value in scope.variables.items() if type(value) is DeviceTensor]:
                del scope.variables[name]

    def _get_device_cache_bytes(self) -> int:
        if self.options.device_cache_bytes is not None:
            return self.options.device_cache_bytes
        memory = self.engines.preferred.get_memory_usage()
        return int(memory.total_bytes * _DEVICE_CACHE_SHARE) if memory else self.options.compile_cache_bytes


def _select_engines(options: Options) -> EngineSelection:
    """Without autotuning only fallback variants run, so `auto` means the engine that those would use."""
    engines = select_engines(options.engine, options.device)
    if engines.is_automatic and not options.autotune:
        return select_engines(choose_fallback_engine(engines[:2]).name, options.device)
    return engines


def _make_writable(value: Stored) -> Stored:
    """A read-only array is a view of a weight or of a feed's buffer, so the caller gets a copy."""
    if type(value) is np.ndarray:
        return value if value.flags.writeable else value.copy()
    if type(value) is LoDTensor and not value.data.flags.writeable:
        return LoDTensor(value.data.copy(), value.lod)
    return value
