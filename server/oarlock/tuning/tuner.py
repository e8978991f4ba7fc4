"""For each precision, searches for layers on half the samples, then evaluates the result on the other half."""

import itertools
import math
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, get_args

from oarlock.config.tuned_file import get_unsupported_reason
from oarlock.program import Program
from oarlock.program.precision import LowerPrecision, Precision
from oarlock.runtime import Model
from oarlock.tuning import layers, search, timing
from oarlock.tuning.decisions import Agreement, TuningTask
from oarlock.tuning.evaluator import AgreementEvaluator
from oarlock.tuning.samples import Sample, split_samples, validate_samples
from oarlock_client.errors import InvalidArgumentError

MIN_AGREEMENT = 0.99
MIN_SPEEDUP = 1.1  # a smaller gain does not justify any changed decision

_MIN_DECISION_COUNT, _MIN_SOURCE_COUNT = 100, 10  # held out; with fewer decisions, one change is more than 1%
_MAX_SEARCH_CHANGE_RATIO = (1 - MIN_AGREEMENT) / 2  # a choice at the limit would fail on new samples half the time
_PROBE_ELEMENT_COUNT, _CALIBRATION_ELEMENT_COUNT = 1 << 20, 1 << 24  # of input


@dataclass(frozen=True)
class PrecisionTrial:
    choice: LowerPrecision
    eligible_layer_count: int
    speedup: float
    agreement: Agreement
    is_held_out: bool  # `agreement` is on the held-out samples; otherwise the choice failed on the search samples

    @property
    def is_accurate(self) -> bool:
        return self.is_held_out and self.agreement.ratio >= MIN_AGREEMENT

    @property
    def is_passing(self) -> bool:
        return self.is_accurate and self.speedup >= MIN_SPEEDUP


@dataclass
class TuningResult:
    task: TuningTask
    unevaluated_outputs: Sequence[str]  # float outputs from which the task extracts no decision
    search_sample_count: int
    held_out_sample_count: int
    benchmark_shapes: str
    float32_seconds: float = math.inf
    trials: list[PrecisionTrial] = field(default_factory=list)
    skip_reasons: dict[str, str] = field(default_factory=dict)  # by precision

    @property
    def best_trial(self) -> PrecisionTrial | None:
        return max((trial for trial in self.trials if trial.is_passing), key=lambda trial: trial.speedup, default=None)


def tune_precision(
    program: Program,
    samples: Iterable[Sample],
    task_name: str | None = None,
    precisions: Iterable[Precision] = get_args(Precision),
    report_progress: Callable[[str], None] = lambda _: None,
    **options: Any,
) -> TuningResult:
    """`options` are those that the model will be loaded with. `report_progress` is called as each step starts."""
    with Model(replace(program, lower_precision=None), **options) as reference:
        tuner = _Tuner(reference, validate_samples(reference, samples), task_name, report_progress)
        for precision in precisions:
            if reason := get_unsupported_reason(precision, reference.options) or tuner.search_layers(precision):
                tuner.result.skip_reasons[precision] = reason
        return tuner.result


class _Tuner:
    def __init__(
        self, reference: Model, samples: Sequence[Sample], task_name: str | None, report_progress: Callable[[str], None]
    ) -> None:
        self._reference, self._report_progress = reference, report_progress
        self._search_samples, self._held_out_samples = search_samples, held_out_samples = split_samples(samples)
        source_count = len({sample.source for sample in search_samples + held_out_samples})
        if source_count < 2 * _MIN_SOURCE_COUNT:
            raise _make_too_few_samples_error(f"{source_count} distinct files or rows", 2 * _MIN_SOURCE_COUNT)
        report_progress(f"float32: running {len(samples)} samples")
        probe_samples = _select_subset(search_samples, _PROBE_ELEMENT_COUNT)
        self._evaluator = evaluator = AgreementEvaluator(reference, task_name, probe_samples)
        self._max_search_changes = _MAX_SEARCH_CHANGE_RATIO * evaluator.count_decisions(search_samples)
        if (decision_count := evaluator.count_decisions(held_out_samples)) < _MIN_DECISION_COUNT:
            raise _make_too_few_samples_error(f"{decision_count} held-out {evaluator.task.unit}", _MIN_DECISION_COUNT)
        self._benchmark_samples = timing.select_benchmark_samples(search_samples)
        self.result = TuningResult(
            evaluator.task,
            evaluator.unevaluated_outputs,
            len(search_samples),
            len(held_out_samples),
            _describe_shapes(self._benchmark_samples),
        )

    def search_layers(self, precision: Precision) -> str | None:
        """Add the trials of `precision` to the result. If there are none, return the reason."""
        costs, ranges = layers.estimate_layer_costs(self._reference, precision, self._benchmark_samples[0]), {}
        if precision == "int8" and costs:
            self._report_progress("int8: measuring the range of each layer's input")
            calibration_samples = _select_subset(self._search_samples, _CALIBRATION_ELEMENT_COUNT)
            ranges = layers.calibrate_ranges(self._reference, calibration_samples)

        def make_choice(names: search.LayerNames) -> LowerPrecision:
            input_names = sorted(layers.find_quantised_inputs(self._reference, names) & ranges.keys())
            return LowerPrecision(precision, frozenset(names), {name: ranges[name] for name in input_names})

        def measure_error(names: search.LayerNames) -> float:
            self._report_progress(f"{precision}: probing {names[0]}" + (f" to {names[-1]}" if names[1:] else ""))
            with self._compile_model(make_choice(names)) as model:
                return self._evaluator.measure_error(model)

        def is_passing(names: search.LayerNames) -> bool:
            self._report_progress(f"{precision}: trying {len(names)} of {len(costs)} layers")
            with self._compile_model(make_choice(names)) as model:
                agreement = self._evaluator.measure_agreement(model, self._search_samples, self._max_search_changes)
                return agreement.changed_count <= self._max_search_changes

        all_layers_trial = self._run_trial(make_choice(list(costs)), len(costs)) if costs else None
        if all_layers_trial is None:
            return "no layer of this model supports it"
        min_speedup = self.result.best_trial.speedup if self.result.best_trial else MIN_SPEEDUP
        if not all_layers_trial.is_held_out and all_layers_trial.speedup > min_speedup:  # a subset can only be slower
            ranking = search.rank_layer_groups(costs, measure_error)
            if passing_layers := search.find_longest_passing_prefix(ranking, is_passing):
                self._run_trial(make_choice(passing_layers), len(costs), has_passed_search=True)
        return None

    def _run_trial(
        self, choice: LowerPrecision, eligible_layer_count: int, *, has_passed_search: bool = False
    ) -> PrecisionTrial | None:
        """The held-out samples are used once for each precision, and their result never affects the search."""
        layer_summary = f"{len(choice.layers)} of {eligible_layer_count} layers"
        self._report_progress(f"{choice.precision}: timing {layer_summary}")
        with self._compile_model(choice) as model:
            if model.precision != choice.precision:
                return None
            with self._compile_model(None) as baseline:  # the reference has variants for the shapes that it evaluated
                float32_seconds, seconds = timing.benchmark_models([baseline, model], self._benchmark_samples)
            self._report_progress(f"{choice.precision}: evaluating {layer_summary}")
            if not has_passed_search:
                agreement = self._evaluator.measure_agreement(model, self._search_samples)
                has_passed_search = agreement.changed_count <= self._max_search_changes
            if has_passed_search:
                agreement = self._evaluator.measure_agreement(model, self._held_out_samples)
        self.result.float32_seconds = min(self.result.float32_seconds, float32_seconds)
        trial = PrecisionTrial(choice, eligible_layer_count, float32_seconds / seconds, agreement, has_passed_search)
        self.result.trials.append(trial)
        return trial

    def _compile_model(self, choice: LowerPrecision | None) -> Model:
        options = vars(self._reference.options) | {"tuned": True, "warm_up": choice is None, "cache_dir": None}
        return Model(replace(self._reference.program, lower_precision=choice), **options)


def _make_too_few_samples_error(actual: str, min_count: int) -> InvalidArgumentError:
    return InvalidArgumentError(
        f"too few samples to show {MIN_AGREEMENT:.0%} agreement: got {actual}, but at least {min_count} are required"
    )


def _describe_shapes(samples: Sequence[Sample]) -> str:
    if len(samples) > 1:
        return f"{len(samples)} inputs of different shapes"
    return ", ".join(str(list(shape)) for shape in samples[0].shapes[:4])


def _select_subset(samples: Sequence[Sample], max_element_count: int) -> list[Sample]:
    """From 8 to 256 samples, with about `max_element_count` input elements, from as many sources as possible."""
    groups = [list(group) for _, group in itertools.groupby(samples, lambda sample: sample.source)]
    interleaved = [sample for column in itertools.zip_longest(*groups) for sample in column if sample]
    cumulative_counts = itertools.accumulate(sample.element_count for sample in interleaved)
    sample_count = sum(count <= max_element_count for count in cumulative_counts)
    return interleaved[: min(max(sample_count, 8), 256)]
