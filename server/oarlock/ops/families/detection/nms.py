"""Non-maximum suppression (NMS). A detection is a row of label, score and four box coordinates."""

import itertools
from collections.abc import Iterable, Mapping
from typing import NamedTuple

import numpy as np

from oarlock.ops import TensorType, Unsupported, kernel
from oarlock.ops.families.detection.batch_indexes import (
    compute_offsets,
    get_image_offsets,
)
from oarlock.ops.families.detection.output_types import COUNTS_TYPE, INDEXES_TYPE, make_type_like_slot
from oarlock.ops.families.detection.overlap import (
    BLOCK_SIZE,
    BoxOverlapIndex,
    argsort_descending,
    compute_iou,
    suppress_overlaps,
)
from oarlock.program import Array, LoDTensor, Op, Tensor


class ImageDetections(NamedTuple):
    """The detections of one image. `input_indexes` holds the index of each in the whole batch's input."""

    labels: Array
    scores: Array
    boxes: Array
    input_indexes: Array


def concatenate_detections(images: Iterable[ImageDetections], dtype: np.dtype) -> tuple[Array, Array, Array]:
    """The detections, their input indexes, and the detection count of each image."""
    images = list(images)
    counts = np.array([len(image.labels) for image in images], np.int32)
    offsets = compute_offsets(counts)
    rows, input_indexes = np.empty((offsets[-1], 6), dtype), np.empty((offsets[-1], 1), np.int32)
    for image, (start, end) in zip(images, itertools.pairwise(offsets), strict=True):
        rows[start:end, 0], rows[start:end, 1], rows[start:end, 2:], input_indexes[start:end, 0] = image
    return rows, input_indexes, counts


def _select_candidates(
    scores: Array, threshold: float, background_label: int, max_per_class: int
) -> tuple[Array, Array, Array]:
    """The label, box index and score of each class's top scores above `threshold`. `scores` is [class, box].

    The results are sorted by label, then by box index.
    """
    is_candidate = scores > threshold
    if 0 <= background_label < len(scores):
        is_candidate[background_label] = False
    flat_indexes, box_count = np.flatnonzero(is_candidate), max(scores.shape[1], 1)
    values = scores.take(flat_indexes)
    if 0 <= max_per_class < len(values):
        is_selected = np.ones(len(values), bool)
        label_offsets = np.searchsorted(flat_indexes, np.arange(len(scores) + 1) * box_count)
        for label in np.flatnonzero(np.diff(label_offsets) > max_per_class):
            start, end = label_offsets[label : label + 2]
            is_selected[start:end] = False
            is_selected[start + argsort_descending(values[start:end], max_per_class)] = True
        flat_indexes, values = flat_indexes.compress(is_selected), values.compress(is_selected)
    labels = flat_indexes // box_count
    return labels, flat_indexes - labels * box_count, values


def _infer_nms_types(op: Op, types: Mapping[str, TensorType]) -> tuple[TensorType, ...]:
    if (coordinate_count := types[op.inputs["BBoxes"][0]].shape[-1]) not in (4, None):
        raise Unsupported(
            f"the last dimension of BBoxes must be 4 (polygons are not supported), got {coordinate_count}"
        )
    return (
        make_type_like_slot(op, types, "Scores", None, 6 if op.outputs.get("Index") else None),
        INDEXES_TYPE,
        COUNTS_TYPE,
    )


def _check_shapes(boxes: Array, scores: Array) -> None:
    expected_shape = (*scores.shape, 4) if scores.ndim == 2 else (scores.shape[0], scores.shape[-1], 4)
    if boxes.shape != expected_shape:
        raise ValueError(
            f"BBoxes must have shape {list(expected_shape)} for Scores {list(scores.shape)}, got {list(boxes.shape)}"
        )


@kernel(
    *("multiclass_nms", "multiclass_nms2", "multiclass_nms3"),
    outputs=["Out", "Index", "NmsRoisNum"],
    types=_infer_nms_types,
    lod=None,
)
def multiclass_nms(
    bboxes: Tensor,
    scores: Array,
    rois_num: Array | None = None,
    *,
    op: Op,
    score_threshold: float,
    nms_top_k: int,
    keep_top_k: int,
    nms_threshold: float = 0.3,
    nms_eta: float = 1.0,
    normalized: bool = True,
    background_label: int = 0,
) -> tuple[Tensor, Tensor, Array]:
    """`scores` is [image, class, box] with boxes shared by all classes, or [box, class] with one box per class."""
    boxes = np.asarray(bboxes)
    _check_shapes(boxes, scores)

    def detect_image(boxes: Array, scores_by_class: Array, first_index: int) -> ImageDetections:
        labels, box_indexes, values = _select_candidates(scores_by_class, score_threshold, background_label, nms_top_k)
        order = argsort_descending(values)
        labels, box_indexes = labels[order], box_indexes[order]
        input_indexes = box_indexes if scores.ndim == 3 else box_indexes * len(scores_by_class) + labels
        corners = boxes.reshape(-1, 4).take(input_indexes, axis=0)
        kept = suppress_overlaps(
            corners, nms_threshold, labels=labels, offset=not normalized, max_count=keep_top_k, eta=nms_eta
        )
        kept = kept[np.lexsort((kept if scores.ndim == 3 else box_indexes[kept], labels[kept]))]
        return ImageDetections(labels[kept], values[order[kept]], corners[kept], first_index + input_indexes[kept])

    if scores.ndim == 3:
        images = [detect_image(boxes[image], scores[image], image * boxes.shape[1]) for image in range(len(scores))]
    else:
        row_ranges = itertools.pairwise(get_image_offsets(bboxes, rois_num))
        images = [
            detect_image(boxes[start:end], scores[start:end].T, start * scores.shape[1]) for start, end in row_ranges
        ]
    rows, input_indexes, counts = concatenate_detections(images, scores.dtype)
    lod = [compute_offsets(counts)]
    if not len(rows) and not op.outputs.get("Index"):  # Paddle 1's encoding of an empty result
        return LoDTensor.unchecked(np.full((1, 1), -1, scores.dtype), [[0, 1]]), input_indexes, counts
    if op.type == "multiclass_nms3":
        return rows, input_indexes, counts
    return LoDTensor.unchecked(rows, lod), LoDTensor.unchecked(input_indexes, lod), counts


@np.errstate(all="ignore")
def _compute_decay_factors(boxes: Array, labels: Array, offset: float, sigma: float | None) -> Array:
    """The decay factor of each score. `boxes` must be sorted by label, then by descending score."""
    factors, max_ious = np.ones(len(boxes), boxes.dtype), np.zeros(len(boxes), boxes.dtype)
    if not len(boxes):
        return factors
    box_index = BoxOverlapIndex(boxes, labels, offset, 0, compute_iou)
    for start in range(0, len(boxes), BLOCK_SIZE):
        end = min(start + BLOCK_SIZE, len(boxes))
        earlier = np.arange(np.searchsorted(labels, labels[start]), end)
        higher, lower, ious = box_index.find_overlapping_pairs(earlier, np.arange(start, end))
        np.fmax.at(max_ious, lower, ious)
        compensation = max_ious[higher]  # a box that is itself overlapped suppresses less
        decay = (1 - ious) / (1 - compensation) if sigma is None else np.exp((compensation**2 - ious**2) * sigma)
        np.fmin.at(factors, lower, decay)
    return factors


@kernel("matrix_nms", outputs=["Out", "Index", "RoisNum"], types=_infer_nms_types, lod=None)
def matrix_nms(
    bboxes: Array,
    scores: Array,
    *,
    score_threshold: float,
    nms_top_k: int,
    keep_top_k: int,
    post_threshold: float = 0.0,
    use_gaussian: bool = False,
    gaussian_sigma: float = 2.0,
    background_label: int = 0,
    normalized: bool = True,
) -> tuple[Array, Array, Array]:
    _check_shapes(bboxes, scores)

    def detect_image(image: int) -> ImageDetections:
        labels, box_indexes, values = _select_candidates(scores[image], score_threshold, background_label, nms_top_k)
        order = np.lexsort((-values, labels))
        labels, box_indexes, values = labels[order], box_indexes[order], values[order]
        boxes = bboxes[image].take(box_indexes, axis=0)
        values *= _compute_decay_factors(boxes, labels, not normalized, gaussian_sigma if use_gaussian else None)
        kept = np.flatnonzero(values > post_threshold)
        kept = kept[argsort_descending(values[kept], keep_top_k)]
        return ImageDetections(labels[kept], values[kept], boxes[kept], image * bboxes.shape[1] + box_indexes[kept])

    return concatenate_detections(map(detect_image, range(len(scores))), scores.dtype)


def _compute_nms_iou(first: Array, second: Array, offset: float) -> Array:
    """Unlike the other NMS ops, `nms` keeps empty boxes."""
    intersection = np.maximum(np.minimum(first[2:], second[2:]) - np.maximum(first[:2], second[:2]), 0).prod(axis=0)
    areas = (first[2:] - first[:2]).prod(axis=0) + (second[2:] - second[:2]).prod(axis=0)
    return np.nan_to_num(intersection / (areas - intersection))


@kernel("nms", outputs=["KeepBoxesIdxs"], types=lambda op, types: TensorType.of(np.int64, [None]), lod=None)
def nms(boxes: Array, *, iou_threshold: float = 1.0) -> Array:
    return suppress_overlaps(boxes.reshape(len(boxes), 4), iou_threshold, iou_function=_compute_nms_iou).astype(
        np.int64
    )
