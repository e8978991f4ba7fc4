"""Arithmetic on boxes, whose last axis holds left, top, right and bottom."""

from collections.abc import Sequence

import numpy as np

from oarlock.ops import Builder, Unsupported, Value, lowers
from oarlock.ops.families.detection.anchors import make_cell_coordinates
from oarlock.ops.families.detection.batch_indexes import lower_batch_indexes


def _split_coordinate_pairs(g: Builder, boxes: Value) -> list[Value]:
    return g.node("Split", boxes, [2, 2], axis=boxes.rank - 1, output_count=2)


def _add_offset(x: Value, offset: float) -> Value:
    return x + offset if offset else x


@lowers("box_coder", outputs=["OutputBox"], lod=None)
def box_coder(
    g: Builder,
    prior_box: Value,
    target_box: Value,
    prior_box_var: Value | None = None,
    *,
    code_type: str = "encode_center_size",
    box_normalized: bool = True,
    axis: int = 0,
    variance: Sequence[float] = (),
) -> Value:
    offset = 0 if box_normalized else 1
    if code_type not in ("encode_center_size", "decode_center_size"):
        raise Unsupported(f"code_type must be 'encode_center_size' or 'decode_center_size', got {code_type!r}")
    is_decoding = code_type == "decode_center_size"
    lod = target_box.lod
    if is_decoding and axis == 1:
        lod = prior_box.lod
        prior_box, prior_box_var = g.unsqueeze(prior_box, 1), prior_box_var and g.unsqueeze(prior_box_var, 1)
    variances = prior_box_var or (g.like(prior_box, variance) if variance else None)
    top_left, bottom_right = _split_coordinate_pairs(g, prior_box)
    size = _add_offset(bottom_right - top_left, offset)
    centre = top_left + size * 0.5
    if is_decoding:
        shift, log_scale = _split_coordinate_pairs(g, target_box * variances if variances else target_box)
        centre, half_size = shift * size + centre, g.Exp(log_scale) * size * 0.5
        return g.Concat(centre - half_size, _add_offset(centre + half_size, -offset), axis=2).with_lod(lod)
    top_left, bottom_right = _split_coordinate_pairs(g, g.unsqueeze(target_box, 1))
    codes = g.Concat(
        ((top_left + bottom_right) * 0.5 - centre) / size,
        g.Log(g.Abs(_add_offset(bottom_right - top_left, offset) / size)),
        axis=2,
    )
    return (codes / variances if variances else codes).with_lod(lod)


@lowers("box_clip", outputs=["Output"])
def box_clip(g: Builder, input: Value, im_info: Value) -> Value:
    """`im_info` holds the height, width and scale of each resized image; boxes are clipped to the original size."""
    last_pixel = g.Floor(g.Gather(im_info, [1, 0, 1, 0], axis=1) / g.slice(im_info, 1, 2, 3) + 0.5) - 1
    row_size = g.ReduceProd(g.dims(input, 1))
    limits = g.Gather(g.Tile(last_pixel, g.ints([1, row_size / 4])), lower_batch_indexes(g, input, None, im_info))
    return g.Relu(g.Min(input, g.reshape(limits, g.dims(input))))


@lowers("iou_similarity")
def iou_similarity(g: Builder, x: Value, y: Value, *, box_normalized: bool = True) -> Value:
    offset = 0 if box_normalized else 1

    def compute_area(size: Value) -> Value:
        return g.ReduceProd(size, [-1], keepdims=False)

    (x_min, x_max), (y_min, y_max) = _split_coordinate_pairs(g, g.unsqueeze(x, 1)), _split_coordinate_pairs(g, y)
    intersection = compute_area(g.Max(_add_offset(g.Min(x_max, y_max) - g.Max(x_min, y_min), offset), 0))
    return intersection / (
        compute_area(_add_offset(x_max - x_min, offset))
        + compute_area(_add_offset(y_max - y_min, offset))
        - intersection
        + 1e-10
    )


@lowers("polygon_box_transform", outputs=["Output"], lod=None)
def polygon_box_transform(g: Builder, input: Value) -> Value:
    """Channels alternate between x and y offsets, relative to cells that are 4 pixels apart."""
    pairs = g.reshape(input, [-1, 2, g.dims(input, 2)])
    return g.reshape(g.move_axis(make_cell_coordinates(g, input), 2, 0) * 4 - pairs, g.dims(input))


@lowers("yolo_box", outputs=["Boxes", "Scores"], lod=None)
def yolo_box(
    g: Builder,
    x: Value,
    img_size: Value,
    *,
    anchors: Sequence[int],
    class_num: int = 1,
    conf_thresh: float = 0.01,
    downsample_ratio: int = 32,
    clip_bbox: bool = True,
    scale_x_y: float = 1.0,
    iou_aware: bool = False,
    iou_aware_factor: float = 0.5,
) -> tuple[Value, Value]:
    """Computes in the input's layout, [image, anchor, field, cell], and moves the field axis last at the end."""
    batch_size, anchor_count, cell_count = g.dim(x, 0), len(anchors) // 2, g.ReduceProd(g.dims(x, 2))
    fields = g.reshape(
        g.slice(x, 1, anchor_count) if iou_aware else x, [batch_size, anchor_count, 5 + class_num, cell_count]
    )
    shift, log_scale, objectness, class_logits = g.node("Split", fields, [2, 2, 1, class_num], axis=2, output_count=4)
    confidence = g.Sigmoid(objectness)
    if iou_aware:
        predicted_iou = g.Sigmoid(g.reshape(g.slice(x, 1, 0, anchor_count), [batch_size, anchor_count, 1, cell_count]))
        confidence = g.Pow(confidence, g.like(x, 1 - iou_aware_factor))
        confidence = confidence * g.Pow(predicted_iou, g.like(x, iou_aware_factor))

    extent = g.unsqueeze(g.Gather(g.like(x, img_size), [1, 0], axis=1), 1, 3)
    cell_size = extent / g.unsqueeze(g.like(x, g.Gather(g.dims(x), [3, 2])), 1)
    cell_coordinates = g.transpose(g.reshape(make_cell_coordinates(g, x), [cell_count, 2]), [1, 0])
    centre = (g.Sigmoid(shift) * scale_x_y + (cell_coordinates - 0.5 * (scale_x_y - 1))) * cell_size
    half_size = g.Exp(log_scale) * (cell_size * (np.reshape(anchors, (anchor_count, 2, 1)) / (2 * downsample_ratio)))
    top_left, bottom_right = centre - half_size, centre + half_size
    if clip_bbox:
        top_left, bottom_right = g.Max(top_left, 0), g.Min(bottom_right, extent - 1)

    def flatten_to_rows(columns: Value, width: int) -> Value:
        return g.reshape(g.move_axis(columns, 2, 3), [batch_size, cell_count * anchor_count, width])

    is_below_threshold = confidence < conf_thresh
    boxes = flatten_to_rows(g.Where(is_below_threshold, 0, g.Concat(top_left, bottom_right, axis=2)), 4)
    return boxes, flatten_to_rows(g.Sigmoid(class_logits) * g.Where(is_below_threshold, 0, confidence), class_num)
