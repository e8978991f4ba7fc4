"""Grid sampling and affine grid generation."""

import numpy as np

from oarlock.ops import Builder, Ints, Unsupported, Value, lowers


@lowers("grid_sampler", outputs=["Output"])
def grid_sampler(
    g: Builder,
    x: Value,
    grid: Value,
    *,
    mode: str = "bilinear",
    padding_mode: str = "zeros",
    align_corners: bool = True,
    ties_to_even: bool = False,
) -> Value:
    """In nearest mode, Paddle 2 rounds ties away from zero and Paddle 3 to even."""
    padding_mode = "reflection" if padding_mode == "reflect" else padding_mode
    if mode == "bilinear":
        return g.GridSample(x, grid, padding_mode=padding_mode, align_corners=align_corners)
    if mode != "nearest":
        raise Unsupported(f"mode must be 'bilinear' or 'nearest', got {mode!r}")
    # The engines round ties differently, so each point is first moved to the pixel that Paddle selects.
    sizes = g.like(grid, g.ints([g.dim(x, axis) for axis in reversed(range(2, x.rank))]))
    margin = 0.0 if align_corners else 0.5
    extent = sizes - 1 if align_corners else sizes
    point = (grid + 1) * (extent * 0.5) - margin
    if padding_mode == "reflection":
        period = g.Max(extent * 2, 1)
        distance = g.Abs(point + margin)
        distance = distance - g.Floor(distance / period) * period
        point = g.Min(distance, period - distance) - margin
    if padding_mode != "zeros":
        point = g.Min(g.Max(point, 0), sizes - 1)
    pixel = g.Round(point) if ties_to_even else g.Sign(point) * g.Floor(g.Abs(point) + 0.5)
    return g.GridSample(x, (pixel * 2 + 1) / sizes - 1, mode="nearest", align_corners=False)


@lowers("affine_grid", outputs=["Output"])
def affine_grid(g: Builder, theta: Value, *, output_shape: Ints, align_corners: bool = True) -> Value:
    """Each point is theta's translation column plus, for each axis, its coordinate times that axis's column."""
    shape = g.as_size(g.cast(g.ints(output_shape), np.float32))
    spatial_rank = (shape.shape[0] or (theta.shape[1] or 2) + 2) - 2
    columns = g.unsqueeze(theta, *range(1, spatial_rank + 1))  # [N, 1, 1, coordinate, column]
    grid = g.Gather(columns, spatial_rank, axis=-1)
    for axis in range(spatial_rank):
        size = g.slice(shape, 0, axis + 2, axis + 3)
        index, length = g.like(theta, g.arange(size)), g.like(theta, size)
        coordinates = index * 2 / g.Max(length - 1, 1) - 1 if align_corners else (index * 2 + 1) / length - 1
        coordinates = g.unsqueeze(coordinates, *range(1, spatial_rank - axis + 1))
        grid = grid + coordinates * g.Gather(columns, spatial_rank - 1 - axis, axis=-1)
    return grid
