"""For each task: how decisions are extracted from an output, and how two sets of decisions are compared."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from importlib.util import find_spec
from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np

from oarlock.program import Array, Tensor
from oarlock_client.errors import InvalidArgumentError

_SCORE_THRESHOLD = 0.5
_MIN_MATCHING_IOU = 0.8
BOX_COLUMN_COUNT = 6  # class, score, left, top, right, bottom


@dataclass(frozen=True)
class Agreement:
    kept_count: int = 0
    total_count: int = 0

    def __add__(self, other: "Agreement") -> "Agreement":
        return Agreement(self.kept_count + other.kept_count, self.total_count + other.total_count)

    @property
    def changed_count(self) -> int:
        return self.total_count - self.kept_count

    @property
    def ratio(self) -> float:
        return self.kept_count / self.total_count if self.total_count else 1.0

    @property
    def lower_bound(self) -> float:
        """The one-sided 95% Wilson score bound of `ratio`. It assumes that the decisions are independent."""
        n, z = self.total_count, 1.645
        margin = z * math.sqrt(self.kept_count * (1 - self.ratio) + z * z / 4)
        return (self.kept_count + z * z / 2 - margin) / (n + z * z)


class TuningTask(NamedTuple):
    name: str
    unit: str  # the plural noun for its decisions
    is_compatible: Callable[[Array], bool]
    extract_decisions: Callable[[Tensor], Any]
    compare_decisions: Callable[[Any, Any], Agreement]


def _extract_labels(tensor: Tensor, axis: int) -> Array:
    """Integers are labels already, and a single score is the probability of class 1. NaN gets the label -1."""
    output = np.asarray(tensor)
    if output.dtype.kind != "f":
        return output
    if output.ndim == 1 or output.shape[axis] == 1:
        labels = (output > _SCORE_THRESHOLD).astype(np.int32)
        return np.where(np.isnan(output), -1, labels)
    return np.where(np.isnan(output).any(axis), -1, output.argmax(axis)).astype(np.int32)


def _compare_labels(expected: Array, actual: Array) -> Agreement:
    if expected.shape != actual.shape:
        return Agreement(0, max(expected.size, actual.size))
    return Agreement(int((expected == actual).sum()), expected.size)


def _compare_masks(expected: Array, actual: Array) -> Agreement:
    """The background is most of an image and rarely changes, so it is excluded."""
    if expected.shape != actual.shape:
        return _compare_labels(expected, actual)
    foreground = (expected != 0) | (actual != 0)
    return _compare_labels(expected[foreground], actual[foreground])


def _extract_lines(output: Tensor) -> list[list[int]]:
    """Scores are decoded as CTC: repeated classes are merged, and the blank, class 0, is dropped."""
    data = np.asarray(output)
    labels = _extract_labels(data, -1)
    lod = getattr(output, "lod", None)
    lines = [labels[start:end].ravel() for start, end in pairwise(lod[-1])] if lod else map(np.ravel, labels)
    if data.dtype.kind == "f":
        lines = [line[(line != 0) & (np.diff(line, prepend=0) != 0)] for line in lines]
    return [line.tolist() for line in lines]


def _compare_lines(expected: list[list[int]], actual: list[list[int]]) -> Agreement:
    return Agreement(sum(map(list.__eq__, expected, actual)), max(len(expected), len(actual)))


def _extract_boxes(output: Tensor) -> Array:
    """Rows of class, left, top, right and bottom."""
    data = np.asarray(output)
    if data.ndim == 4:
        return _extract_text_boxes(data[:, 0])
    if data.shape[-1] != BOX_COLUMN_COUNT:  # the older NMS ops return another shape for an empty result
        return np.empty((0, 5))
    return np.delete(data[(data[:, 0] >= 0) & (data[:, 1] > _SCORE_THRESHOLD)], 1, axis=1)


def _extract_text_boxes(maps: Array) -> Array:
    """The boxes that the text detection pipeline finds in each map, with the map's batch index as their class."""
    if not (find_spec("cv2") and find_spec("pyclipper")):
        raise InvalidArgumentError("extracting boxes from a probability map needs Oarlock's `images` extra")
    from oarlock.pipelines.ocr.text_detection import DetectorParameters, TextMap

    rows = []
    for index, probabilities in enumerate(maps):
        size = probabilities.shape[1], probabilities.shape[0]
        text_map = TextMap(probabilities, size, 0, size, DetectorParameters())
        lines = filter(None, map(text_map.compute_box, text_map.candidates))
        rows += [[index, *box.min(0), *box.max(0)] for box, _ in lines]
    return np.array(rows).reshape(-1, 5)


def _compare_boxes(expected: Array, actual: Array) -> Agreement:
    """A box that moves counts as one change, and so does one that appears or disappears."""
    is_unmatched, kept_count, moved_count = np.ones(len(actual), bool), 0, 0
    areas = (actual[:, 3:] - actual[:, 1:3]).prod(1)
    for box in expected if len(actual) else ():
        intersections = (np.minimum(box[3:], actual[:, 3:]) - np.maximum(box[1:3], actual[:, 1:3])).clip(0).prod(1)
        ious = intersections / np.maximum((box[3:] - box[1:3]).prod() + areas - intersections, 1e-12)
        ious *= is_unmatched & (actual[:, 0] == box[0])
        if ious[best_index := ious.argmax()] > 0:
            is_unmatched[best_index] = False
            kept_count += int(ious[best_index] >= _MIN_MATCHING_IOU)
            moved_count += int(ious[best_index] < _MIN_MATCHING_IOU)
    return Agreement(kept_count, len(expected) + len(actual) - kept_count - moved_count)


def _has_box_shape(output: Array) -> bool:
    is_map = output.ndim == 4 and output.shape[1] == 1
    return output.dtype.kind == "f" and (is_map or output.shape[1:] == (BOX_COLUMN_COUNT,))


def _has_mask_shape(output: Array) -> bool:
    return output.ndim == 4 or (output.ndim == 3 and output.dtype.kind != "f")


TASKS = {
    task.name: task
    for task in [
        TuningTask(
            "class", "classes", lambda output: 0 < output.ndim < 4, partial(_extract_labels, axis=-1), _compare_labels
        ),
        TuningTask("text", "lines", lambda output: output.ndim in (2, 3), _extract_lines, _compare_lines),
        TuningTask("mask", "foreground pixels", _has_mask_shape, partial(_extract_labels, axis=1), _compare_masks),
        TuningTask("boxes", "boxes", _has_box_shape, _extract_boxes, _compare_boxes),
    ]
}
