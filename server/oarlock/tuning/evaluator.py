"""Infers a model's task, and compares the decisions of a lower-precision model with the float32 decisions."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from oarlock.program import Array, LoDTensor, Tensor
from oarlock.runtime import Model
from oarlock.tuning.decisions import BOX_COLUMN_COUNT, TASKS, Agreement, TuningTask
from oarlock.tuning.samples import Sample
from oarlock_client.errors import InvalidArgumentError

TASK_BY_PIPELINE_KIND = {
    "classification": "class",
    "detection": "boxes",
    "segmentation": "mask",
    "table_structure": "class",
    "text_detection": "boxes",
    "text_recognition": "text",
}

_MIN_BLANK_FRACTION = 0.2  # of the time steps of a CTC model


class AgreementEvaluator:
    def __init__(self, reference: Model, task_name: str | None, probe_samples: Sequence[Sample]) -> None:
        """Without `task_name`, the task is inferred from the outputs for `probe_samples`."""
        self._reference = reference
        self._reference_decisions: dict[Sample, list[Any]] = {}
        self._probe_outputs = [(sample, sample.run_model(reference)) for sample in probe_samples]
        outputs = {
            name: max((outputs[name] for _, outputs in self._probe_outputs), key=lambda value: np.asarray(value).size)
            for name in reference.context.fetch_names
        }
        self.task, self._output_names = (
            _select_task(task_name, outputs) if task_name else _infer_task(reference, outputs)
        )
        self.unevaluated_outputs = [
            name for name, output in outputs.items() if name not in self._output_names and output.dtype.kind == "f"
        ]

    def count_decisions(self, samples: Sequence[Sample]) -> int:
        return sum(
            self.task.compare_decisions(decisions, decisions).total_count
            for sample in samples
            for decisions in self._get_reference_decisions(sample)
        )

    def measure_agreement(self, model: Model, samples: Sequence[Sample], max_changes: float = np.inf) -> Agreement:
        """Stops early once more than `max_changes` decisions have changed."""
        agreement = Agreement()
        for sample in samples:
            expected, actual = self._get_reference_decisions(sample), self._compute_decisions(model, sample)
            agreement = sum(map(self.task.compare_decisions, expected, actual), agreement)
            if agreement.changed_count > max_changes:
                break
        return agreement

    def measure_error(self, model: Model) -> float:
        """The output error on the probe samples. It ranks models that change none of those few decisions."""
        pairs = [(expected, sample.run_model(model)) for sample, expected in self._probe_outputs]
        error = sum(
            _compute_distance(self.task, expected[name], actual[name])
            for expected, actual in pairs
            for name in self._output_names
        )
        return error if np.isfinite(error) else np.inf

    def _get_reference_decisions(self, sample: Sample) -> list[Any]:
        if sample not in self._reference_decisions:
            self._reference_decisions[sample] = self._compute_decisions(self._reference, sample)
        return self._reference_decisions[sample]

    def _compute_decisions(self, model: Model, sample: Sample) -> list[Any]:
        outputs = sample.run_model(model)
        return [self.task.extract_decisions(outputs[name]) for name in self._output_names]


def _select_task(task_name: str, outputs: Mapping[str, Tensor]) -> tuple[TuningTask, list[str]]:
    """The task, and the outputs that it evaluates.

    If some outputs are probabilities, the other floats are values such as coordinates, whose arg max is meaningless.
    """
    if task_name not in TASKS:
        raise InvalidArgumentError(f"task must be one of {', '.join(TASKS)}, got {task_name!r}")
    task = TASKS[task_name]
    compatible_names = [name for name, output in outputs.items() if task.is_compatible(np.asarray(output))]
    if not compatible_names:
        raise InvalidArgumentError(
            f"no output is compatible with the task {task_name!r}; the outputs are {_format_shapes(outputs)}"
        )
    decision_names = [name for name in compatible_names if _infer_output_task(outputs[name], takes_images=True)]
    return task, decision_names if task_name != "boxes" and decision_names else compatible_names


def _infer_task(model: Model, outputs: Mapping[str, Tensor]) -> tuple[TuningTask, list[str]]:
    takes_images = any(len(spec.shape) == 4 for spec in model.inputs)
    task_by_output = {name: _infer_output_task(output, takes_images) for name, output in outputs.items()}
    if "boxes" in task_by_output.values():  # an integer output is then the box count
        task_by_output = {name: task for name, task in task_by_output.items() if outputs[name].dtype.kind == "f"}
    task_names = set(task_by_output.values())
    if len(task_names) > 1 or (task_name := task_names.pop()) is None:
        raise InvalidArgumentError(
            f"cannot infer the task from the outputs {_format_shapes(outputs)}; set task to one of {', '.join(TASKS)}"
        )
    return TASKS[task_name], list(task_by_output)


def _infer_output_task(output: Tensor, takes_images: bool) -> str | None:
    """Floats that are not probabilities may be embeddings or regression values, which are not decisions."""
    data = np.asarray(output)
    if not data.ndim or not data.size:
        return "boxes" if data.shape[1:] == (BOX_COLUMN_COUNT,) else None
    if data.dtype.kind != "f":
        return "text" if type(output) is LoDTensor else "mask" if data.ndim > 2 and takes_images else "class"
    if data.ndim == 4:
        return "mask" if _are_probabilities(data, 1) else None
    if data.ndim < 4 and _are_probabilities(data, -1):
        has_time_steps = data.ndim == 3 and data.shape[-1] > 1 and takes_images
        return "text" if has_time_steps and (data.argmax(-1) == 0).mean() > _MIN_BLANK_FRACTION else "class"
    is_detection = data.shape[1:] == (BOX_COLUMN_COUNT,) and (data[:, 0] % 1 == 0).all() and (data[:, 1] <= 1).all()
    return "boxes" if is_detection and takes_images else None


def _are_probabilities(data: Array, axis: int) -> bool:
    is_binary = data.ndim == 1 or data.shape[axis] == 1
    return bool(data.min() >= 0 and data.max() <= 1 + 1e-3 and (is_binary or np.allclose(data.sum(axis), 1, atol=1e-3)))


def _compute_distance(task: TuningTask, expected_output: Tensor, actual_output: Tensor) -> float:
    expected, actual = np.asarray(expected_output), np.asarray(actual_output)
    if task.name == "boxes" and expected.ndim == 2:  # the rows can differ, so only their top scores are compared
        row_count = min(len(rows) if rows.shape[-1] == BOX_COLUMN_COUNT else 0 for rows in (expected, actual))
        expected, actual = (np.sort(rows[:, 1:2], axis=None)[::-1][:row_count] for rows in (expected, actual))
    elif expected.shape != actual.shape or expected.dtype.kind != "f":
        return 1 - task.compare_decisions(*map(task.extract_decisions, (expected_output, actual_output))).ratio
    if expected.size and min(expected.min(), actual.min()) >= 0:  # square roots give unlikely classes more weight
        expected, actual = np.sqrt(expected), np.sqrt(actual)
    return float(np.square(expected - actual).sum())


def _format_shapes(outputs: Mapping[str, Tensor]) -> str:
    return ", ".join(f"{name!r} {list(output.shape)}" for name, output in list(outputs.items())[:8])
