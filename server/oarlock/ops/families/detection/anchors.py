"""Anchor (prior) boxes for each cell of a feature map, with the layout [row, column, box, coordinate]."""

import itertools
import math
from collections.abc import Sequence

import numpy as np

from oarlock.ops import Builder, Value, lowers

_CORNER_OFFSETS = np.array([-0.5, -0.5, 0.5, 0.5])


def make_cell_coordinates(g: Builder, x: Value) -> Value:
    """The column and row of each cell of a feature map, as [row, column, 2]."""
    rows, columns = (g.like(x, g.arange(g.dim(x, axis))) for axis in (2, 3))
    return g.unsqueeze(columns, 1) * np.array([1, 0]) + g.unsqueeze(rows, 1, 2) * np.array([0, 1])


def _make_cell_corners(g: Builder, x: Value) -> Value:
    cells = g.unsqueeze(make_cell_coordinates(g, x), 2)
    return g.Concat(cells, cells, axis=3)


def _get_extent(g: Builder, x: Value, dtype_source: Value) -> Value:
    return g.like(dtype_source, g.Gather(g.dims(x), [3, 2, 3, 2]))


def _make_centred_boxes(sizes: Sequence[tuple[float, float]]) -> np.ndarray:
    return np.tile(np.array(sizes, np.float64).reshape(-1, 2), 2) * _CORNER_OFFSETS


def _get_steps(g: Builder, x: Value, image: Value, step_w: float, step_h: float) -> Value:
    return g.like(x, [step_w, step_h] * 2) if step_w and step_h else _get_extent(g, image, x) / _get_extent(g, x, x)


def _attach_variances(g: Builder, boxes: Value, variances: Sequence[float]) -> tuple[Value, Value]:
    return boxes, g.Expand(g.like(boxes, variances), g.dims(boxes))


@lowers("prior_box", outputs=["Boxes", "Variances"], lod=None)
def prior_box(
    g: Builder,
    input: Value,
    image: Value,
    *,
    min_sizes: Sequence[float],
    max_sizes: Sequence[float] = (),
    aspect_ratios: Sequence[float] = (),
    variances: Sequence[float] = (0.1, 0.1, 0.2, 0.2),
    flip: bool = True,
    clip: bool = True,
    step_w: float = 0.0,
    step_h: float = 0.0,
    offset: float = 0.5,
    min_max_aspect_ratios_order: bool = False,
) -> tuple[Value, Value]:
    ratios = [1.0]
    for ratio in aspect_ratios:
        if all(abs(ratio - existing) >= 1e-6 for existing in ratios):
            ratios += [ratio, 1 / ratio] if flip else [ratio]
    sizes = []
    for index, min_size in enumerate(min_sizes):
        shapes = [(min_size * math.sqrt(ratio), min_size / math.sqrt(ratio)) for ratio in ratios]
        if max_sizes:
            side = math.sqrt(min_size * max_sizes[index])
            shapes.insert(1 if min_max_aspect_ratios_order else len(shapes), (side, side))
        sizes += shapes
    centres = (_make_cell_corners(g, input) + offset) * _get_steps(g, input, image, step_w, step_h)
    boxes = (centres + _make_centred_boxes(sizes)) / _get_extent(g, image, input)
    return _attach_variances(g, g.Clip(boxes, 0, 1) if clip else boxes, variances)


@lowers("density_prior_box", outputs=["Boxes", "Variances"], lod=None)
def density_prior_box(
    g: Builder,
    input: Value,
    image: Value,
    *,
    variances: Sequence[float],
    fixed_sizes: Sequence[float] = (),
    fixed_ratios: Sequence[float] = (),
    densities: Sequence[int] = (),
    clip: bool = True,
    flatten_to_2d: bool = False,
    step_w: float = 0.0,
    step_h: float = 0.0,
    offset: float = 0.5,
) -> tuple[Value, Value]:
    """Each size is repeated on a square grid within the cell, with an integer spacing in pixels."""
    sizes, grid_coordinates, box_densities = [], [], []
    for size, density in zip(fixed_sizes, densities, strict=True):
        for ratio, row, column in itertools.product(fixed_ratios, range(density), range(density)):
            sizes.append((size * math.sqrt(ratio), size / math.sqrt(ratio)))
            grid_coordinates.append([column + 0.5, row + 0.5] * 2)
            box_densities.append([density])
    steps = _get_steps(g, input, image, step_w, step_h)
    # oneDNN multiplies by the reciprocal, so an integer quotient can be slightly too low. Both floors add a margin.
    cell_size = g.Floor((g.slice(steps, 0, 0, 1) + g.slice(steps, 0, 1, 2)) * 0.5000001)
    spacing = g.Floor((cell_size + 0.5) / np.array(box_densities))
    shifts = spacing * np.array(grid_coordinates) - cell_size * 0.5
    centres = (_make_cell_corners(g, input) + offset) * steps
    boxes = (centres + (shifts + _make_centred_boxes(sizes))) / _get_extent(g, image, input)
    if clip:
        boxes = g.Clip(boxes, 0, 1)
    else:
        boxes = g.Min(g.Max(boxes, [0, 0, -math.inf, -math.inf]), [math.inf, math.inf, 1, 1])
    return _attach_variances(g, g.reshape(boxes, [-1, 4]) if flatten_to_2d else boxes, variances)


@lowers("anchor_generator", outputs=["Anchors", "Variances"], lod=None)
def anchor_generator(
    g: Builder,
    input: Value,
    *,
    anchor_sizes: Sequence[float],
    aspect_ratios: Sequence[float],
    variances: Sequence[float],
    stride: Sequence[float] = (16.0, 16.0),
    offset: float = 0.5,
) -> tuple[Value, Value]:
    stride_w, stride_h = stride
    sizes = []
    for ratio, size in itertools.product(aspect_ratios, anchor_sizes):
        width = math.floor(math.sqrt(stride_w * stride_h / ratio) + 0.5)
        height = math.floor(np.float32(width * ratio) + 0.5)
        sizes.append((size / stride_w * width - 1, size / stride_h * height - 1))
    strides = np.array([stride_w, stride_h] * 2)
    boxes = _make_cell_corners(g, input) * strides + (offset * (strides - 1) + _make_centred_boxes(sizes))
    return _attach_variances(g, boxes, variances)
