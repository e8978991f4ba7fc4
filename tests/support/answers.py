"""Output comparison and its tolerances, for every test and benchmark."""

from collections.abc import Mapping

import numpy as np

from oarlock_client import LoDTensor

RELATIVE_TOLERANCE, TOLERANCE_OF_MAX = 1e-3, 1e-4
ELEMENTS_PER_OUTLIER, OUTLIER_FACTOR = 10_000, 10


def assert_same_answers(actual, expected):
    """Compare two runs' outputs in column order. Each is a sequence, or a mapping whose names must agree too."""
    names = list(expected) if isinstance(expected, Mapping) else [f"output {i}" for i in range(len(expected))]
    if isinstance(actual, Mapping) and isinstance(expected, Mapping):
        assert list(actual) == names, f"the outputs are {list(actual)}, expected {names}"
    assert len(actual) == len(expected), f"the output count is {len(actual)}, expected {len(expected)}"
    mismatches = [
        f"{name}: {mismatch}"
        for name, actual_output, expected_output in zip(names, in_order(actual), in_order(expected), strict=True)
        if (mismatch := describe_mismatch(actual_output, expected_output))
    ]
    assert not mismatches, "\n".join(mismatches)


def assert_same_answer(actual, expected):
    assert_same_answers([actual], [expected])


def assert_same_detections(actual, expected):
    """The first output has a row of label, score and corners for each box. Near-equal scores may be reordered."""
    actual, expected = in_order(actual), in_order(expected)
    actual_boxes, expected_boxes = np.asarray(actual[0]), np.asarray(expected[0])
    if actual_boxes.shape == expected_boxes.shape and actual_boxes.ndim == 2 and actual_boxes.shape[1] == 6:
        assert_same_answer(actual_boxes[:, 1], expected_boxes[:, 1])
        unmatched, order = list(range(len(actual_boxes))), []
        for box in expected_boxes:
            order.append(unmatched.pop(np.abs(actual_boxes[unmatched] - box).sum(axis=1).argmin()))
        actual = [_reorder_rows(output, order) if output.shape[:1] == (len(order),) else output for output in actual]
        # The tolerance scales with the largest element, a corner in pixels, so check labels and scores separately.
        assert_same_answer(np.asarray(actual[0])[:, 0].astype(int), expected_boxes[:, 0].astype(int))
        assert_same_answer(np.asarray(actual[0])[:, 1], expected_boxes[:, 1])
    assert_same_answers(actual, expected)


def assert_same_decisions(actual, expected, perturbed_runs):
    """For fake-quantised models, where one rounding difference cascades, even between two runs of Paddle.

    `perturbed_runs` holds Paddle's outputs for inputs that differ from the original only in the last digits. `actual`
    may change at most twice as many decisions (mask pixels, or classes) as the worst of those runs, which may be 0.
    """
    for index, (actual_output, expected_output) in enumerate(zip(in_order(actual), in_order(expected), strict=True)):
        assert (actual_output.dtype, actual_output.shape) == (expected_output.dtype, expected_output.shape)
        changed_count = _count_changed_decisions(actual_output, expected_output)
        baseline_count = max(_count_changed_decisions(outputs[index], expected_output) for outputs in perturbed_runs)
        assert changed_count <= 2 * baseline_count, (
            f"output {index}: {changed_count} decisions differ, against {baseline_count} in Paddle's perturbed runs"
        )


def _count_changed_decisions(actual, expected):
    return np.sum(_get_decisions(actual) != _get_decisions(expected))


def _get_decisions(scores):
    return scores > 0.5 if scores.ndim == 4 else scores.argmax(-1)


def _reorder_rows(tensor, order):
    rows = np.asarray(tensor)[order]
    return LoDTensor.unchecked(rows, tensor.lod) if isinstance(tensor, LoDTensor) else rows


def in_order(outputs):
    return list(outputs.values() if isinstance(outputs, Mapping) else outputs)


def describe_mismatch(actual, expected):
    """A description of how two tensors differ, or None if they match.

    Dtype, shape, LoD, integers and the positions of NaN and infinity must be equal. A float matches when
    |actual - expected| <= 1e-3 |expected| + 1e-4 max|expected|. One element in 10,000 may have ten times that error.
    """
    actual_lod, expected_lod = getattr(actual, "lod", []), getattr(expected, "lod", [])
    actual, expected = np.asarray(actual), np.asarray(expected)
    for attribute, actual_value, expected_value in [
        ("dtype", actual.dtype, expected.dtype),
        ("shape", actual.shape, expected.shape),
        ("LoD", actual_lod, expected_lod),
    ]:
        if actual_value != expected_value:
            return f"{attribute} is {actual_value}, expected {expected_value}"
    mismatched = actual != expected if expected.dtype.kind in "biu" else _find_out_of_tolerance(actual, expected)
    if not mismatched.any():
        return None
    first_index = tuple(np.argwhere(mismatched)[0].tolist())
    summary = (
        f"{mismatched.sum()} of {mismatched.size} elements differ; "
        f"element {list(first_index)} is {actual[first_index]}, expected {expected[first_index]}"
    )
    return summary if mismatched.size > 48 else f"{summary}\nactual:\n{actual}\nexpected:\n{expected}"


def _find_out_of_tolerance(actual, expected):
    is_finite = np.isfinite(expected)
    wide_dtype = np.complex128 if expected.dtype.kind == "c" else np.float64
    magnitude = np.abs(np.where(is_finite, expected, 0).astype(wide_dtype))
    tolerance = RELATIVE_TOLERANCE * magnitude + TOLERANCE_OF_MAX * magnitude.max(initial=0)
    with np.errstate(invalid="ignore"):
        error = np.abs(actual.astype(wide_dtype) - expected.astype(wide_dtype))
    non_finite_matches = (actual == expected) | (np.isnan(actual) & np.isnan(expected))
    mismatched = np.where(is_finite, ~(error <= tolerance), ~non_finite_matches)
    if mismatched.sum() <= mismatched.size // ELEMENTS_PER_OUTLIER:
        return mismatched & ~(is_finite & (error <= OUTLIER_FACTOR * tolerance))
    return mismatched
