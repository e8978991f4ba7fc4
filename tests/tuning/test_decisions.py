"""What counts as a changed decision, and which task is inferred from an output."""

import numpy as np
import pytest

import oarlock
from oarlock.tuning import Sample
from oarlock.tuning.decisions import TASKS, Agreement
from oarlock.tuning.evaluator import AgreementEvaluator
from oarlock_client.errors import InvalidArgumentError
from tests.support import tiny_models

BOX = [1, 0.9, 0, 0, 100, 100]


def count_agreement(name, expected, actual):
    task = TASKS[name]
    agreement = task.compare_decisions(task.extract_decisions(expected), task.extract_decisions(actual))
    return agreement.kept_count, agreement.total_count


def make_scores(*labels):
    return np.eye(4, dtype="float32")[np.array(labels)]


def test_class_task_compares_top_class():
    assert count_agreement("class", make_scores(0, 1, 2), make_scores(0, 1, 3) * 0.7) == (2, 3)
    assert count_agreement("class", np.array([[0.4], [0.6]]), np.array([[0.1], [0.4]])) == (1, 2)
    assert count_agreement("class", make_scores(0), np.full((1, 4), np.nan)) == (0, 1)


def test_text_task_compares_whole_decoded_lines():
    assert count_agreement("text", make_scores([1, 1, 0, 2]), make_scores([0, 1, 2, 2])) == (1, 1)
    expected, actual = make_scores([1, 0, 1, 2], [3, 0, 0, 0]), make_scores([1, 1, 1, 2], [0, 0, 0, 3])
    assert count_agreement("text", expected, actual) == (1, 2)
    expected_tags, actual_tags = (
        oarlock.LoDTensor(np.array(labels)[:, None], [[0, 2, 3]]) for labels in ([0, 1, 1], [1, 0, 1])
    )
    assert count_agreement("text", expected_tags, actual_tags) == (1, 2)


def test_mask_task_excludes_background():
    expected, actual = np.zeros((2, 1, 1, 100, 100), "float32")
    expected[..., :2, :5] = actual[..., 1:3, :5] = 1
    assert count_agreement("mask", expected, actual) == (5, 15)


@pytest.mark.parametrize(
    ("actual", "agreement"),
    [
        ([[1, 0.6, 2, 2, 101, 101]], (1, 1)),
        ([[1, 0.9, 30, 0, 130, 100]], (0, 1)),
        ([[1, 0.4, 0, 0, 100, 100]], (0, 1)),
        ([[2, 0.9, 0, 0, 100, 100]], (0, 2)),
        ([BOX, BOX], (1, 2)),
        ([[-1]], (0, 1)),
    ],
)
def test_boxes_task_matches_by_class_score_and_iou(actual, agreement):
    assert count_agreement("boxes", np.array([BOX], "float32"), np.array(actual, "float32")) == agreement


def test_boxes_task_extracts_lines_from_text_map():
    expected = np.zeros((1, 1, 96, 200), "float32")
    expected[..., 20:30, 20:180] = expected[..., 60:70, 20:180] = 0.9
    split_line = expected.copy()
    split_line[..., 60:70, 95:105] = 0
    assert count_agreement("boxes", expected, split_line) == (1, 3)


def test_lower_bound_is_wilson_score_bound():
    assert Agreement(100, 100).lower_bound == pytest.approx(100 / (100 + 1.645**2))
    assert Agreement(50, 100).lower_bound == pytest.approx(0.4188, abs=1e-4)


def resolve_task_name(output, task=None):
    inputs = {"image": ("float32", (1, 3, 2, 2)), "x": (output.dtype, output.shape)}
    program = tiny_models.build(inputs, [("assign", {"X": "x"}, {"Out": "y"}, {})], {"y": inputs["x"]})
    sample = Sample("a", {"image": np.zeros((1, 3, 2, 2), "float32"), "x": output})
    with oarlock.Model(program, warm_up=False) as model:
        return AgreementEvaluator(model, task, [sample]).task.name


@pytest.mark.parametrize(
    ("output", "task"),
    [
        (make_scores(1, 2), "class"),
        (np.array([3, 1]), "class"),
        (make_scores([0, 1, 0, 2]), "text"),
        (make_scores([3, 1, 3, 2]), "class"),
        (np.full((1, 2, 4, 4), 0.5, "float32"), "mask"),
        (np.ones((1, 4, 4), "int32"), "mask"),
        (np.array([BOX], "float32"), "boxes"),
    ],
)
def test_task_is_inferred_from_output(output, task):
    assert resolve_task_name(output) == task


def test_other_float_outputs_require_explicit_task():
    embedding = np.array([[0.3, -2, 5]], "float32")
    with pytest.raises(InvalidArgumentError, match="set task to"):
        resolve_task_name(embedding)
    assert resolve_task_name(embedding, "class") == "class"
    with pytest.raises(InvalidArgumentError, match="no output is compatible"):
        resolve_task_name(embedding, "mask")
