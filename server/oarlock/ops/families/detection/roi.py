"""Pooling of a feature map over regions of interest (RoIs)."""

from collections.abc import Mapping

import numpy as np

from oarlock.ops import Builder, TensorType, Value, kernel, lowers
from oarlock.ops.families.detection.batch_indexes import compute_batch_indexes, get_image_offsets, lower_batch_indexes
from oarlock.program import Array, Op, Tensor

# Without `sampling_ratio`, every cell that an RoI covers is sampled, even outside the feature map.
_MAX_ADAPTIVE_COORDINATE, _MAX_COORDINATE = 2**12, 2**24


@lowers("roi_align", lod=None)
def roi_align(
    g: Builder,
    x: Value,
    rois: Value,
    rois_num: Value | None = None,
    *,
    pooled_height: int = 1,
    pooled_width: int = 1,
    spatial_scale: float = 1.0,
    sampling_ratio: int = -1,
    aligned: bool = False,
) -> Value:
    batch_indexes = lower_batch_indexes(g, rois, rois_num, x)
    limit = _MAX_COORDINATE if sampling_ratio > 0 else _MAX_ADAPTIVE_COORDINATE
    magnitudes = g.Abs(rois * spatial_scale)
    g.check_range(
        g.Where(magnitudes < _MAX_COORDINATE, magnitudes, _MAX_COORDINATE),
        0,
        limit,
        "ROIs coordinate * spatial_scale =",
    )
    return g.RoiAlign(
        x,
        g.Where(magnitudes < limit, rois, 0),
        batch_indexes,
        output_height=pooled_height,
        output_width=pooled_width,
        spatial_scale=spatial_scale,
        sampling_ratio=max(sampling_ratio, 0),
        coordinate_transformation_mode="half_pixel" if aligned else "output_half_pixel",
    )


def _get_roi_batch_indexes(x: Array, rois: Tensor, rois_num: Array | None) -> Array:
    offsets = get_image_offsets(rois, rois_num)
    if len(offsets) - 1 != len(x):
        raise ValueError(f"ROIs has boxes for {len(offsets) - 1} images, but the batch size of X is {len(x)}")
    if not np.isfinite(rois).all():
        raise ValueError("ROIs must be finite, got NaN or infinity")
    return compute_batch_indexes(offsets)


def _round_half_away(x: Array) -> Array:
    """Rounds ties away from zero, as C's round() does."""
    return np.trunc(x + np.copysign(0.5, x, dtype=np.float64)).astype(x.dtype)


def _clip_to_indexes(edges: Array, size: int) -> Array:
    return np.clip(edges, 0, size).astype(np.intp)


def _infer_roi_pool_type(op: Op, types: Mapping[str, TensorType]) -> TensorType:
    x = types[op.inputs["X"][0]]
    sizes = [op.attrs.get(name, 1) for name in ("pooled_height", "pooled_width")]
    return TensorType.of(x.dtype, [None, op.attrs.get("output_channels", x.shape[1]), *sizes])


def _compute_range_maxima(x: Array, starts: Array, ends: Array) -> Array:
    """The maximum of each range [start, end) along axis 0. Shorter ranges repeat their last element."""
    indexes = np.minimum(starts[:, None] + np.arange(max((ends - starts).max(), 1)), ends[:, None] - 1)
    return x[indexes].max(axis=1)


@kernel("roi_pool", types=_infer_roi_pool_type, lod=None)
def roi_pool(
    x: Array,
    rois: Tensor,
    rois_num: Array | None = None,
    *,
    pooled_height: int = 1,
    pooled_width: int = 1,
    spatial_scale: float = 1.0,
) -> Array:
    batch_indexes, corners = (
        _get_roi_batch_indexes(x, rois, rois_num),
        _round_half_away(np.asarray(rois) * spatial_scale),
    )

    def compute_bins(start: Array, end: Array, bin_count: int, size: int) -> tuple[Array, Array]:
        bin_size = np.maximum(end - start + 1, 1).astype(np.float32) / bin_count
        edges = np.arange(bin_count + 1, dtype=np.float32) * bin_size
        bin_starts, bin_ends = np.floor(edges[:, :-1]) + start, np.ceil(edges[:, 1:]) + start
        return _clip_to_indexes(bin_starts, size), _clip_to_indexes(bin_ends, size)

    tops, bottoms = compute_bins(corners[:, 1:2], corners[:, 3:4], pooled_height, x.shape[2])
    lefts, rights = compute_bins(corners[:, 0:1], corners[:, 2:3], pooled_width, x.shape[3])
    channels_last = np.ascontiguousarray(np.moveaxis(x, 1, 3))
    pooled = np.zeros((len(batch_indexes), x.shape[1], pooled_height, pooled_width), x.dtype)
    for out, batch_index, top, bottom, left, right in zip(
        pooled, batch_indexes, tops, bottoms, lefts, rights, strict=True
    ):
        if right[-1] > left[0]:
            rows = _compute_range_maxima(channels_last[batch_index, :, left[0] : right[-1]], top, bottom)
            out[...] = _compute_range_maxima(rows.swapaxes(0, 1), left - left[0], right - left[0]).T
    is_nonempty = (bottoms > tops)[:, None, :, None] & (rights > lefts)[:, None, None, :]
    return np.where(is_nonempty, pooled, 0)


@kernel("psroi_pool", types=_infer_roi_pool_type, lod=None)
def psroi_pool(
    x: Array,
    rois: Tensor,
    rois_num: Array | None = None,
    *,
    output_channels: int = 1,
    pooled_height: int = 1,
    pooled_width: int = 1,
    spatial_scale: float = 1.0,
) -> Array:
    """Each bin averages a separate channel. With a summed-area table, that takes four lookups per bin."""
    batch_indexes = _get_roi_batch_indexes(x, rois, rois_num)[:, None, None, None]
    corners = (_round_half_away(np.asarray(rois)) + np.array([0, 0, 1, 1], x.dtype)) * spatial_scale

    def compute_bins(start: Array, end: Array, bin_count: int, size: int) -> tuple[Array, Array]:
        edges = np.arange(bin_count + 1, dtype=x.dtype) * (np.maximum(end - start, 0.1) / bin_count) + start
        return _clip_to_indexes(np.floor(edges[:, :-1]), size), _clip_to_indexes(np.ceil(edges[:, 1:]), size)

    top, bottom = (
        edges[:, None, :, None] for edges in compute_bins(corners[:, 1:2], corners[:, 3:4], pooled_height, x.shape[2])
    )
    left, right = (
        edges[:, None, None, :] for edges in compute_bins(corners[:, 0:1], corners[:, 2:3], pooled_width, x.shape[3])
    )
    sums = np.pad(x.cumsum(axis=2, dtype=np.float64).cumsum(axis=3), [(0, 0), (0, 0), (1, 0), (1, 0)])
    channels = np.arange(x.shape[1]).reshape(output_channels, pooled_height, pooled_width)

    def sum_rows_above(row: Array) -> Array:
        return sums[batch_indexes, channels, row, right] - sums[batch_indexes, channels, row, left]

    bin_areas = np.maximum((bottom - top) * (right - left), 1)
    return ((sum_rows_above(bottom) - sum_rows_above(top)) / bin_areas).astype(x.dtype)
