"""Generates region proposals from anchors, and distributes them over the levels of a feature pyramid (FPN)."""

import math
from collections.abc import Mapping, Sequence

import numpy as np

from oarlock.ops import TensorType, kernel
from oarlock.ops.families.detection.batch_indexes import (
    compute_batch_indexes,
    compute_offsets,
    get_image_offsets,
)
from oarlock.ops.families.detection.nms import ImageDetections, concatenate_detections
from oarlock.ops.families.detection.output_types import COUNTS_TYPE, INDEXES_TYPE, make_type_like_slot
from oarlock.ops.families.detection.overlap import argsort_descending, compute_area, suppress_overlaps
from oarlock.program import Array, LoDTensor, Op, Tensor

_MAX_LOG_SCALE = math.log(1000 / 16)


def _decode_boxes(anchors: Array, deltas: Array, offset: float, max_log_scale: float = math.inf) -> Array:
    """Returns [box, top-left or bottom-right, x or y]."""
    size = anchors[:, 2:] - anchors[:, :2] + offset
    centre = deltas[:, :2] * size + (anchors[:, :2] + size / 2)
    half_size = np.exp(np.minimum(deltas[:, 2:], max_log_scale)) * size / 2
    return np.stack([centre - half_size, centre + half_size - offset], axis=1)


def _infer_proposal_types(op: Op, types: Mapping[str, TensorType]) -> tuple[TensorType, ...]:
    return (
        make_type_like_slot(op, types, "Scores", None, 4),
        make_type_like_slot(op, types, "Scores", None, 1),
        COUNTS_TYPE,
    )


@kernel(
    *("generate_proposals", "generate_proposals_v2"),
    outputs=["RpnRois", "RpnRoiProbs", "RpnRoisNum"],
    operands={"im_shape": ["ImInfo"]},
    types=_infer_proposal_types,
    lod=None,
)
def generate_proposals(
    scores: Array,
    bbox_deltas: Array,
    im_shape: Array,
    anchors: Array,
    variances: Array,
    *,
    op: Op,
    pre_nms_top_n: int,
    post_nms_top_n: int,
    nms_thresh: float,
    min_size: float,
    eta: float = 1.0,
    pixel_offset: bool = True,
) -> tuple[Tensor, Tensor, Array]:
    is_v1 = op.type == "generate_proposals"
    anchors, variances = anchors.reshape(-1, 4), variances.reshape(-1, 4)
    anchors_per_cell = scores.shape[1]
    if len(anchors) != math.prod(scores.shape[1:]) or bbox_deltas.size != 4 * scores.size:
        raise ValueError(
            f"Anchors ({len(anchors)} boxes) and BboxDeltas {list(bbox_deltas.shape)} do not match Scores "
            f"{list(scores.shape)}"
        )

    def generate_for_image(scores_by_anchor: Array, deltas: Array, image_info: Array) -> tuple[Array, Array]:
        values = scores_by_anchor.reshape(anchors_per_cell, -1).T.ravel()
        top_indexes = argsort_descending(values, pre_nms_top_n or -1)
        cells, anchor_indexes = np.divmod(top_indexes, anchors_per_cell)
        deltas = deltas.reshape(anchors_per_cell, 4, -1)[anchor_indexes, :, cells] * variances[top_indexes]
        extent = image_info[1::-1].astype(scores.dtype)
        corners = np.maximum(
            np.minimum(
                _decode_boxes(anchors[top_indexes], deltas, pixel_offset, _MAX_LOG_SCALE), extent - pixel_offset
            ),
            0,
        )
        size = corners[:, 1] - corners[:, 0]
        is_valid_by_axis = (size / image_info[2] if is_v1 else size) + pixel_offset >= max(min_size, 1)
        if pixel_offset:
            is_valid_by_axis &= corners[:, 0] + (size + 1) / 2 <= extent
        is_valid = is_valid_by_axis.all(axis=1)
        boxes, values = corners[is_valid].reshape(-1, 4), values[top_indexes[is_valid]]
        if not len(boxes):  # downstream ops require at least one proposal per image
            return np.zeros((1, 4), scores.dtype), np.zeros(1, scores.dtype)
        if nms_thresh <= 0:
            return boxes, values
        kept = suppress_overlaps(boxes, nms_thresh, offset=pixel_offset, max_count=post_nms_top_n or -1, eta=eta)
        return boxes[kept], values[kept]

    boxes, values = zip(
        *(generate_for_image(scores[n], bbox_deltas[n], im_shape[n]) for n in range(len(scores))), strict=True
    )
    counts = np.array([len(image_boxes) for image_boxes in boxes], np.int32)
    rois, probabilities = np.concatenate(boxes), np.concatenate(values)[:, None]
    if not is_v1:
        return rois, probabilities, counts
    lod = [compute_offsets(counts)]
    return LoDTensor.unchecked(rois, lod), LoDTensor.unchecked(probabilities, lod), counts


def _group_by_image(boxes: Array, batch_indexes: Array, batch_size: int) -> tuple[LoDTensor, Array]:
    counts = np.bincount(batch_indexes, minlength=batch_size).astype(np.int32)
    return LoDTensor.unchecked(boxes, [compute_offsets(counts)]), counts


@kernel(
    "collect_fpn_proposals",
    outputs=["FpnRois", "RoisNum"],
    types=lambda op, types: (make_type_like_slot(op, types, "MultiLevelRois", None, 4), COUNTS_TYPE),
    lod=None,
)
def collect_fpn_proposals(
    multi_level_rois: list[Array],
    multi_level_scores: list[Tensor],
    multi_level_rois_num: list[Array] | None = None,
    *,
    post_nms_top_n: int,
) -> tuple[LoDTensor, Array]:
    """Selects the top `post_nms_top_n` proposals of the whole batch, not of each image."""
    counts: Sequence[Array | None] = multi_level_rois_num or [None] * len(multi_level_scores)
    offsets = [get_image_offsets(*level) for level in zip(multi_level_scores, counts, strict=True)]
    batch_indexes = np.concatenate([compute_batch_indexes(level_offsets) for level_offsets in offsets])
    scores = np.concatenate([np.asarray(level).ravel() for level in multi_level_scores])
    # Paddle breaks ties by the higher index.
    top_indexes = len(scores) - 1 - argsort_descending(scores[::-1], post_nms_top_n)
    top_indexes = top_indexes[np.argsort(batch_indexes[top_indexes], kind="stable")]
    return _group_by_image(
        np.concatenate(multi_level_rois)[top_indexes], batch_indexes[top_indexes], len(offsets[0]) - 1
    )


def _infer_distribute_types(
    op: Op, types: Mapping[str, TensorType]
) -> tuple[list[TensorType], TensorType, list[TensorType]]:
    level_count = len(op.outputs["MultiFpnRois"])
    return [make_type_like_slot(op, types, "FpnRois", None, 4)] * level_count, INDEXES_TYPE, [COUNTS_TYPE] * level_count


@kernel(
    "distribute_fpn_proposals",
    outputs=["MultiFpnRois", "RestoreIndex", "MultiLevelRoIsNum"],
    types=_infer_distribute_types,
    lod=None,
)
def distribute_fpn_proposals(
    fpn_rois: Tensor,
    rois_num: Array | None = None,
    *,
    op: Op,
    min_level: int,
    max_level: int,
    refer_level: int,
    refer_scale: int,
    pixel_offset: bool = True,
) -> tuple[list[LoDTensor], Array, list[Array]]:
    boxes, offsets = np.asarray(fpn_rois), get_image_offsets(fpn_rois, rois_num)
    batch_indexes = compute_batch_indexes(offsets)
    unclipped_levels = np.floor(
        np.log2(np.sqrt(compute_area(boxes.T, pixel_offset)) / refer_scale + 1e-6) + refer_level
    )
    levels = np.fmin(np.fmax(unclipped_levels, min_level), max_level) - min_level
    rows_by_level = [np.flatnonzero(levels == level) for level in range(len(op.outputs["MultiFpnRois"]))]
    rois, counts = zip(
        *(_group_by_image(boxes[rows], batch_indexes[rows], len(offsets) - 1) for rows in rows_by_level), strict=True
    )
    restore_indexes = np.empty((len(boxes), 1), np.int32)
    restore_indexes[np.concatenate(rows_by_level), 0] = np.arange(len(boxes))
    return list(rois), restore_indexes, list(counts)


@kernel(
    "retinanet_detection_output", types=lambda op, types: make_type_like_slot(op, types, "Scores", None, 6), lod=None
)
def retinanet_detection_output(
    bboxes: list[Array],
    scores: list[Array],
    anchors: list[Array],
    im_info: Array,
    *,
    score_threshold: float,
    nms_top_k: int,
    nms_threshold: float,
    keep_top_k: int,
    nms_eta: float = 1.0,
) -> LoDTensor:
    def select_candidates(image: int, level: int) -> tuple[Array, Array, Array]:
        values = scores[level][image].ravel()
        top_indexes = np.flatnonzero(values > (score_threshold if level < len(scores) - 1 else 0))
        top_indexes = top_indexes[argsort_descending(values[top_indexes], nms_top_k)]
        box_indexes, labels = np.divmod(top_indexes, scores[level].shape[-1])
        return (
            labels,
            values[top_indexes],
            _decode_boxes(anchors[level].reshape(-1, 4)[box_indexes], bboxes[level][image, box_indexes], 1),
        )

    def detect_image(image: int) -> ImageDetections:
        levels = (select_candidates(image, level) for level in range(len(scores)))
        labels, values, corners = map(np.concatenate, zip(*levels, strict=True))
        scale = im_info[image, 2]
        extent = np.floor(im_info[image, 1::-1] / scale + 0.5)
        boxes = np.maximum(np.minimum(corners / scale, extent - 1), 0).reshape(-1, 4)
        order = np.lexsort((labels, -values))
        kept = order[
            suppress_overlaps(
                boxes[order], nms_threshold, labels=labels[order], offset=1, max_count=keep_top_k, eta=nms_eta
            )
        ]
        return ImageDetections(labels[kept] + 1, values[kept], boxes[kept], kept)

    rows, _, counts = concatenate_detections(map(detect_image, range(len(scores[0]))), scores[0].dtype)
    return LoDTensor.unchecked(rows, [compute_offsets(counts)])
