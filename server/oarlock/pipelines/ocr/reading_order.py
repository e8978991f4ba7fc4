"""Sorts the text lines of a page into reading order."""

from collections.abc import Sequence

import numpy as np

from oarlock.program import Array

_MIN_ALIGNED_COSINE = 0.85  # of the angle between a line and a candidate text direction


def compute_reading_order(boxes: Sequence[Array]) -> list[int]:
    """Indexes of `boxes`, row by row and then along each row. A box's first side must point in its text's direction.

    Rows follow the dominant text direction, so a page may be skewed or rotated by any angle, and vertical Chinese is
    read from right to left.
    """
    if not boxes:
        return []
    corners = np.array(boxes, np.float64)
    direction = _estimate_text_direction(corners[:, 1] - corners[:, 0] + corners[:, 2] - corners[:, 3])
    x, y = corners @ direction, corners @ (-direction[1], direction[0])
    left, top = x.min(1), y.min(1)
    # A line perpendicular to the rows belongs to the first row that it crosses.
    height = np.minimum(np.ptp(y, axis=1), np.hypot(*(corners[:, 3] - corners[:, 0]).T))
    middle = top + height / 2

    rows: list[list[int]] = []
    for index in np.lexsort((left, middle)).tolist():
        if rows and middle[index] - middle[rows[-1][0]] < min(height[index], height[rows[-1][0]]) / 2:
            rows[-1].append(index)
        else:
            rows.append([index])
    return [index for row in rows for index in sorted(row, key=left.__getitem__)]


def _estimate_text_direction(line_vectors: Array) -> Array:
    """Of eight directions, take the one with the greatest length of aligned lines, and return their mean direction."""
    lengths = np.maximum(np.hypot(*line_vectors.T), 1e-9)
    angles = np.arange(8) * np.pi / 4
    is_aligned = (line_vectors / lengths[:, None]) @ np.stack([np.cos(angles), np.sin(angles)]) > _MIN_ALIGNED_COSINE
    total = line_vectors[is_aligned[:, np.argmax(lengths @ is_aligned)]].sum(0)
    return total / np.hypot(*total) if total.any() else np.array([1.0, 0.0])
