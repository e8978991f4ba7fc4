"""Finds overlapping boxes and suppresses the lower-scoring box of each pair, with Paddle's arithmetic.

ONNX's NonMaxSuppression is not equivalent: it has no pixel offset, and treats empty and inverted boxes differently.
Here four comparisons exclude most pairs, and the IoU is computed only for the rest. All classes are processed together
by descending score, so that the loop stops as soon as enough boxes are kept.
"""

from collections.abc import Callable

import numpy as np

from oarlock.program import Array

IouFunction = Callable[[Array, Array, float], Array]

BLOCK_SIZE = 160  # the number of boxes compared pairwise at a time
_MIN_BLOCK_SIZE, _MAX_BLOCK_SIZE = 48, 2048  # start small: the top-scoring boxes mostly overlap each other
_MAX_PAIR_COUNT = 1 << 20


def argsort_descending(scores: Array, max_count: int = -1) -> Array:
    """The indexes of the `max_count` highest scores, or of all if it is negative. The sort is stable."""
    negated = 0 - scores  # avoids -0.0, which the bitwise sort would order before 0.0
    candidates = np.arange(len(scores))
    if 0 < max_count < len(scores):
        candidates = np.flatnonzero(~(negated > np.partition(negated, max_count - 1)[max_count - 1]))
    return candidates[_argsort_stable(negated[candidates])[: max_count if max_count >= 0 else None]]


def _argsort_stable(values: Array) -> Array:
    """NumPy's stable sort is not vectorised, so sort int64 keys with the value in the high bits and the index below."""
    if values.dtype != np.float32:
        return np.argsort(values, kind="stable")
    bits = values.view(np.int32).astype(np.int64)
    return np.sort((bits ^ (bits >> 31 & 0x7FFFFFFF)) << 32 | np.arange(len(values))) & 0xFFFFFFFF


def compute_area(corners: Array, offset: float) -> Array:
    """The rows of `corners` are left, top, right and bottom. With `offset` 1, both edges are inclusive."""
    size = corners[2:] - corners[:2]
    return np.where((size[0] < 0) | (size[1] < 0), 0, (size[0] + offset) * (size[1] + offset))


def compute_iou(first: Array, second: Array, offset: float) -> Array:
    """Elementwise. Two empty boxes that touch give NaN, which Paddle treats as above the threshold."""
    size = np.minimum(first[2:], second[2:]) - np.maximum(first[:2], second[:2]) + offset
    intersection = size[0] * size[1]
    is_disjoint = (second[:2] > first[2:]) | (second[2:] < first[:2])
    return np.where(
        is_disjoint[0] | is_disjoint[1],
        0,
        intersection / (compute_area(first, offset) + compute_area(second, offset) - intersection),
    )


class BoxOverlapIndex:
    """Finds the pairs of boxes with the same label whose IoU may exceed `threshold`."""

    def __init__(
        self, boxes: Array, labels: Array | None, offset: float, threshold: float, iou_function: IouFunction
    ) -> None:
        self._corners = corners = np.ascontiguousarray(boxes.T)
        self._labels = None if labels is None or labels.min() == labels.max() else labels.astype(np.int32)
        self._offset, self._iou_function = offset, iou_function
        # IoU > t implies an intersection above t / (1 + t) of the sum of the areas, and likewise of the widths and
        # heights, so the boxes still touch with that fraction trimmed from every side. This does not hold for
        # degenerate boxes, which get infinite bounds.
        size = corners[2:] - corners[:2]
        margin = (size + offset) * (0.999 * threshold / (1 + abs(threshold)))
        self._inner_boxes = np.concatenate([corners[:2] + margin, corners[2:] + (offset - margin)])
        is_regular = ((size >= 0) & (size + offset > 1e-15) & (size < 1e15)).all(axis=0)
        if threshold < 0 or not is_regular.all():
            self._inner_boxes[:, ~is_regular | (threshold < 0)] = [[-np.inf], [-np.inf], [np.inf], [np.inf]]

    def find_overlapping_pairs(self, earlier: Array, later: Array) -> tuple[Array, Array, Array]:
        """The candidate pairs from two ascending index arrays, sorted by the earlier index, and their IoU."""
        earlier_boxes, later_boxes = (
            self._inner_boxes.take(earlier, axis=1)[:, :, None],
            self._inner_boxes.take(later, axis=1),
        )
        may_overlap = earlier_boxes[0] <= later_boxes[2]
        may_overlap &= earlier_boxes[2] >= later_boxes[0]
        may_overlap &= earlier_boxes[1] <= later_boxes[3]
        may_overlap &= earlier_boxes[3] >= later_boxes[1]
        if self._labels is not None:
            may_overlap &= self._labels[earlier, None] == self._labels[later]
        if earlier[-1] >= later[0]:
            may_overlap &= earlier[:, None] < later
        flat_indexes = np.flatnonzero(may_overlap)
        rows = flat_indexes // len(later)
        first, second = earlier[rows], later[flat_indexes - rows * len(later)]
        ious = self._iou_function(self._corners.take(first, axis=1), self._corners.take(second, axis=1), self._offset)
        return first, second, ious


@np.errstate(all="ignore")
def suppress_overlaps(
    boxes: Array,
    threshold: float,
    *,
    labels: Array | None = None,
    offset: float = 0,
    max_count: int = -1,
    eta: float = 1.0,
    iou_function: IouFunction = compute_iou,
) -> Array:
    """Greedy NMS over `boxes`, which are sorted by descending score. Returns the indexes of the kept boxes.

    A box is kept unless its IoU with an earlier kept box of the same label exceeds `threshold`. A negative `max_count`
    means no limit.
    """
    max_count = len(boxes) if max_count < 0 else min(max_count, len(boxes))
    if max_count <= 1:
        return np.arange(max_count)
    if eta < 1 and threshold > 0.5:
        return _suppress_adaptively(boxes, threshold, labels, offset, max_count, eta)
    box_index = BoxOverlapIndex(boxes, labels, offset, threshold, iou_function)
    is_kept = np.ones(len(boxes), bool)
    kept = np.arange(0)
    start, block_size = 0, _MIN_BLOCK_SIZE
    while start < len(boxes) and len(kept) < max_count:
        block = np.arange(start, min(start + block_size, len(boxes)))
        start += block_size
        if len(kept):
            _, second, ious = box_index.find_overlapping_pairs(kept, block)
            is_kept[second[~(ious <= threshold)]] = False
            block = block[is_kept[block]]
        block_size = min(
            block_size * BLOCK_SIZE // (len(block) + 1),
            3 * block_size,
            _MAX_BLOCK_SIZE,
            _MAX_PAIR_COUNT // (len(kept) + BLOCK_SIZE),
        )
        block_size = max(block_size, _MIN_BLOCK_SIZE)
        if len(block) > 1:
            first, second, ious = box_index.find_overlapping_pairs(block, block)
            exceeds_threshold = ~(ious <= threshold)
            is_kept[_list_suppressed(first[exceeds_threshold].tolist(), second[exceeds_threshold].tolist())] = False
        kept = np.concatenate([kept, block[is_kept[block]]])
    return kept[:max_count]


def _list_suppressed(higher_indexes: list[int], lower_indexes: list[int]) -> list[int]:
    """A suppressed box suppresses no other, so this step is sequential."""
    suppressed: set[int] = set()
    for higher, lower in zip(higher_indexes, lower_indexes, strict=True):
        if higher not in suppressed:
            suppressed.add(lower)
    return list(suppressed)


def _suppress_adaptively(
    boxes: Array, threshold: float, labels: Array | None, offset: float, max_count: int, eta: float
) -> Array:
    """Each kept box multiplies its label's threshold by `eta`, until the threshold is 0.5 or less."""
    corners = np.ascontiguousarray(boxes.T)
    labels = np.zeros(len(boxes), int) if labels is None else labels
    thresholds = np.full(labels.max() + 1, threshold, boxes.dtype)
    max_ious = np.zeros(len(boxes), boxes.dtype)
    kept: list[int] = []
    remaining = np.arange(len(boxes))
    while len(remaining) and len(kept) < max_count:
        best, remaining = remaining[0], remaining[1:]
        kept.append(best)
        same_label = remaining[labels[remaining] == labels[best]]
        max_ious[same_label] = np.maximum(
            max_ious[same_label], compute_iou(corners[:, best, None], corners[:, same_label], offset)
        )
        if thresholds[labels[best]] > 0.5:
            thresholds[labels[best]] *= eta
        remaining = remaining[max_ious[remaining] <= thresholds[labels[remaining]]]
    return np.array(kept)
