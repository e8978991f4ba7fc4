"""A loaded model: one program, its weights, and the contexts that run it."""

import functools
import gc
import os
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any, Self

import numpy as np

from oarlock.compiler.analysis.batch_independence import find_output_row_sources, prove_rows_independent
from oarlock.compiler.analysis.memory_estimate import MemoryEstimator
from oarlock.compiler.analysis.weight_taint import find_weight_variables
from oarlock.compiler.prune import find_body_local_names
from oarlock.compiler.tensor_spec import TensorSpec, make_feed_name_error
from oarlock.config.options import Options
from oarlock.config.tuned_file import get_active_precision, read_tuned_program
from oarlock.engines import select_engines, trim_memory
from oarlock.formats.hub import local_path
from oarlock.program import Program, Tensor, VarKind
from oarlock.program.dataflow import list_writes
from oarlock.runtime.context import PreparedContext
from oarlock.runtime.context_cache import ContextCache
from oarlock.runtime.feeds import FeedValidator
from oarlock.runtime.interpreter import Observer, RunState
from oarlock.runtime.runner import Runner
from oarlock.runtime.scope import Scope
from oarlock.runtime.spill import spill_to_disk
from oarlock.runtime.warmup import specialise_context, warm_up
from oarlock_client.errors import InvalidArgumentError, ModelLoadError, UnavailableError


class Model:
    """Compiled and warm once constructed. `run` may be called from many threads."""

    def __init__(self, program: Program, **options: Any) -> None:
        self.program = program
        self.path: Path | None = None  # where `load` read it
        self.format = program.format
        self.options = Options(**options)
        if get_active_precision(program, self.options):
            # The precision was evaluated on the preferred engine, so autotuning may not choose another.
            engine = select_engines(self.options.engine, self.options.device).preferred
            self.options = replace(self.options, engine=engine.name)
        self._runner = Runner(self.options)
        self.stats = self._runner.stats
        self._root = Scope.of(program)
        self.stats.track_root(self._root)
        self._contexts: ContextCache[PreparedContext] = self._runner.create_context_cache()
        if not program.fetch_names:
            raise ModelLoadError("the program has no fetch ops, so it is not an inference model")
        self.inputs = self._get_declared_inputs()
        context = self._runner.prepare_context(
            program, self._root, self.inputs, list(dict.fromkeys(program.fetch_names))
        )
        if self.options.warm_up:
            warm_up(self._runner, context)
        self._default_context: PreparedContext | None = context
        self._memory_estimator: MemoryEstimator | None = MemoryEstimator(context.compiled)
        self.outputs, self.pass_reports = context.compiled.outputs, context.compiled.pass_reports
        self.op_counts = {"loaded": _count_ops(program), "optimised": _count_ops(context.program)}
        self.engine, self.precision = context.engine_name, context.precision
        self.device = str(self._runner.device)

    @property
    def context(self) -> PreparedContext:
        """The context of the model's own inputs and outputs."""
        if self._default_context is None:
            raise UnavailableError("the model is closed")
        return self._default_context

    @functools.cached_property
    def are_rows_independent(self) -> bool:
        """Whether row i of each output provably depends on row i of the inputs alone."""
        return prove_rows_independent(self.context.compiled)

    @functools.cached_property
    def sequence_row_sources(self) -> Mapping[str, str | None] | None:
        """If sequences are provably independent: the input whose rows each output has, or None for one per sequence."""
        return find_output_row_sources(self.context.compiled)

    def estimate_bytes(self, feeds: Mapping[str, Tensor]) -> int:
        """About how much memory a run on these validated feeds takes."""
        estimator = self._memory_estimator
        if feeds.keys() != self.context.feed_validator.names or estimator is None:
            return sum(value.nbytes for value in feeds.values())
        return estimator.estimate_bytes(feeds)

    def validate_feeds(
        self, feeds: Mapping[str, Any], *, convert: bool = False, layouts: Mapping[str, str] | None = None
    ) -> dict[str, Tensor]:
        """The feeds in the form that `run_validated` takes. Raises InvalidArgumentError."""
        validator = self.context.feed_validator
        if feeds.keys() != validator.names:
            validator = FeedValidator(self._get_feed_specs(feeds), self.program, self.stats.count_transform)
        return validator.validate_feeds(feeds, convert, layouts)

    def run(
        self,
        feeds: Mapping[str, Any],
        fetch: Sequence[str] | None = None,
        *,
        convert: bool = False,
        layouts: Mapping[str, str] | None = None,
        deadline: float | None = None,
        single_threaded: bool = False,
    ) -> dict[str, Any]:
        """The fetched variables, by default the model's outputs in column order.

        Any variable but a weight can be fed or fetched. `convert` allows lossless changes of dtype, `layouts` says
        which feeds are "NHWC" and the like, and `deadline` is by time.monotonic. `single_threaded` is for a caller
        that has work for the other cores.
        """
        if not hasattr(feeds, "keys"):
            raise InvalidArgumentError(f"feeds must map input names to arrays, but are a {type(feeds).__name__}")
        state = RunState(self.options.gc_threshold, deadline, single_threaded)
        context = self._select_context(feeds, fetch, state)
        return self._runner.run_request(context, context.feed_validator.validate_feeds(feeds, convert, layouts), state)

    def run_validated(
        self,
        feeds: Mapping[str, Tensor],
        fetch: Sequence[str] | None = None,
        deadline: float | None = None,
        single_threaded: bool = False,
        on_loop_iteration: Callable[[], None] | None = None,
    ) -> dict[str, Any]:
        """As `run`, for the result of `validate_feeds`. `on_loop_iteration` may raise to stop a `while`."""
        state = RunState(self.options.gc_threshold, deadline, single_threaded, on_loop_iteration)
        return self._runner.run_request(self._select_context(feeds, fetch, state), feeds, state)

    def wait_for_compilation(self) -> None:
        """Block until the variant that is being compiled in the background, if any, is available."""
        self._runner.variant_cache.wait_for_job()

    def specialise(self, feeds: Mapping[str, Any], *, single_threaded: bool = False) -> None:
        """Compile now for the shapes of `feeds`, as autotuning would in the background if they recurred."""
        specialise_context(
            self._runner, self.context, self.context.feed_validator.validate_feeds(feeds), single_threaded
        )

    def run_observed(self, feeds: Mapping[str, Any], observer: Observer, *, gc_threshold: int | None = None) -> None:
        """A run in which `observer(step, scope, state)` is called in place of each `step.run(scope, state)`."""
        state = RunState(self.options.gc_threshold if gc_threshold is None else gc_threshold)
        state.observer = observer
        self._runner.run_request(self.context, self.context.feed_validator.validate_feeds(feeds), state)

    def close(self) -> None:
        """Free the compiled regions and the weights. Runs in flight finish."""
        self._default_context = self._memory_estimator = None
        self.program, self._root = replace(self.program, weights={}), Scope()
        self._runner.close()

    def __reduce__(self) -> tuple[Any, ...]:
        """Engines cannot be pickled, so the receiver gets the path and the options, and compiles its own copy."""
        if self.path is None:
            return functools.partial(Model, self.program, **vars(self.options)), ()
        return functools.partial(load, self.path, **vars(self.options)), ()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def _spill_replaced_weights(self) -> None:
        """A weight that the passes folded into a new one is needed again only to prepare another signature."""
        weights, used = self.program.weights, self.context.program.weights
        spilled = spill_to_disk({name: w for name, w in weights.items() if name not in used and type(w) is np.ndarray})
        if spilled:
            weights.update(spilled)
            self._root.variables.update(spilled)
            gc.collect()  # lowered graphs have reference cycles, and hold the old arrays
            trim_memory()

    def _select_context(
        self, feeds: Mapping[str, Any], fetch: Sequence[str] | None, state: RunState
    ) -> PreparedContext:
        context = self.context
        if feeds.keys() == context.feed_validator.names and (fetch is None or tuple(fetch) == context.fetch_names):
            state.uses_default_context = True
            return context
        return self._get_context(feeds, context.fetch_names if fetch is None else fetch)

    def _get_context(self, feeds: Mapping[str, Any], fetch: Sequence[str]) -> PreparedContext:
        if isinstance(fetch, str) or not fetch:
            raise InvalidArgumentError(f"fetch must be a list of one or more names, not {fetch!r:.80}")
        outputs = self.context.fetch_names
        for name in fetch:
            if name not in outputs and (reason := self._get_unfetchable_reason(name)):
                raise InvalidArgumentError(f"cannot fetch {name!r:.80}: {reason}; the outputs are {list(outputs)}")
        specs, fetches = self._get_feed_specs(feeds), tuple(dict.fromkeys(fetch))
        inner = sorted(feeds.keys() - self.context.feed_validator.names)
        prepare = functools.partial(self._runner.prepare_context, self.program, self._root, specs, fetches, inner)
        try:
            return self._contexts.get((frozenset(specs), fetches), prepare)
        except ModelLoadError as error:  # the model is valid, but this signature cannot run
            raise InvalidArgumentError(str(error)) from error

    def _get_unfetchable_reason(self, name: str) -> str | None:
        if name in self._weight_variables:
            return "it is a weight, or is computed from weights alone"
        return None if name in self._nameable_variables else "the main block writes no tensor of that name"

    def _get_feed_specs(self, feeds: Mapping[str, Any]) -> list[TensorSpec]:
        if not self._nameable_variables.issuperset(feeds):
            raise make_feed_name_error(self.inputs, feeds)
        declared = {spec.name: spec for spec in self.inputs}
        return [declared.get(name) or self._make_inner_spec(name, value) for name, value in feeds.items()]

    def _make_inner_spec(self, name: str, value: Any) -> TensorSpec:
        """Files misstate the LoD of inner variables, so any is accepted."""
        return replace(TensorSpec.for_feed(name, self.program.find_var(name), value), lod_level=0)

    @functools.cached_property
    def _nameable_variables(self) -> set[str]:
        """What a caller may name: the tensors that block 0 writes, except weights."""
        program = self.program
        written = {name for op in program.blocks[0].ops for name in list_writes(program, op)}
        others = {name for name, var in program.blocks[0].vars.items() if var.kind is not VarKind.TENSOR}
        return written - find_body_local_names(program) - others - program.weights.keys()

    @functools.cached_property
    def _weight_variables(self) -> set[str]:
        return find_weight_variables(self.program)

    def _get_declared_inputs(self) -> tuple[TensorSpec, ...]:
        specs = {
            name: TensorSpec.from_declaration(name, self.program.find_var(name)) for name in self.program.feed_names
        }
        for name, shape in self.options.input_shapes.items():
            if name not in specs:
                raise ModelLoadError(f"input_shapes names {name!r}, but the inputs are {list(specs)}")
            specs[name] = replace(specs[name], shape=tuple(shape))
        return tuple(specs.values())


def _count_ops(program: Program) -> int:
    return sum(op.type not in ("feed", "fetch") for op in program.walk())


def load(
    path: str | os.PathLike[str],
    engine: str = "auto",
    passes: bool | Sequence[str] = True,
    threads: int | None = None,
    **options: Any,
) -> Model:
    """Load a model directory or program file in any of Paddle's formats. `options` are the other fields of Options."""
    options |= {"engine": engine, "passes": passes, "threads": threads}
    model = Model(read_tuned_program(path, options), **options)
    model.path = local_path(path).absolute()
    model._spill_replaced_weights()
    return model
