"""Padding ops."""

from collections.abc import Sequence

from oarlock.ops import Builder, Ints, Scalar, Unsupported, Value, lowers
from oarlock.ops.families.numeric import widen_dtype
from oarlock.ops.families.tensor.common import split_elements

_MODES = {"constant": "constant", "reflect": "reflect", "edge": "edge", "replicate": "edge", "circular": "wrap"}

Border = tuple[int | Value, int | Value]


def _add_padding(g: Builder, x: Value, borders: dict[int, Border], mode: str, value: Scalar) -> Value:
    if mode not in _MODES:
        raise Unsupported(f"mode must be one of {list(_MODES)}, got {mode!r}")
    borders = {axis: border for axis, border in borders.items() if border != (0, 0)}
    if not borders:
        return x
    if mode == "circular":  # oneDNN has no such mode
        for axis, (before, after) in borders.items():
            size = g.dim(x, axis)
            x = g.Gather(x, g.Mod(g.arange(size + before + after) - before, g.Max(size, 1)), axis=axis)
        return x
    shape = list(x.shape)
    for axis, border in borders.items():
        (padded_size,) = split_elements(g, g.dim(x, axis) + border[0] + border[1])
        shape[axis] = None if isinstance(padded_size, Value) else padded_size
        if mode == "reflect":
            g.check_range(g.ints(border), 0, g.dim(x, axis), "reflect padding")
    widths = [borders.get(axis, (0, 0))[side] for side in (0, 1) for axis in range(x.rank)]
    widened = widen_dtype(g, x)
    fill = g.like(widened, g.like(x, value)) if mode == "constant" else None
    return g.like(x, g.Pad(widened, g.ints(widths), fill, mode=_MODES[mode], result_shape=shape))


def _parse_borders(g: Builder, paddings: Ints, axes: Sequence[int]) -> dict[int, Border]:
    widths = split_elements(g, paddings, 2 * len(axes))
    return dict(zip(axes, zip(widths[::2], widths[1::2], strict=True), strict=True))


@lowers("pad")
def pad(g: Builder, x: Value, *, paddings: Ints, pad_value: Scalar = 0.0) -> Value:
    return _add_padding(g, x, _parse_borders(g, paddings, range(x.rank)), "constant", pad_value)


@lowers("pad2d")
def pad2d(
    g: Builder, x: Value, *, paddings: Ints, pad_value: float = 0.0, mode: str = "constant", data_format: str = "NCHW"
) -> Value:
    return _add_padding(g, x, _parse_borders(g, paddings, (1, 2) if data_format == "NHWC" else (2, 3)), mode, pad_value)


@lowers("pad3d")
def pad3d(
    g: Builder, x: Value, *, paddings: Ints, value: float = 0.0, mode: str = "constant", data_format: str = "NCDHW"
) -> Value:
    """Unlike the other padding ops, `paddings` lists the last axis first."""
    return _add_padding(
        g, x, _parse_borders(g, paddings, (3, 2, 1) if data_format == "NDHWC" else (4, 3, 2)), mode, value
    )


@lowers("pad_constant_like")
def pad_constant_like(g: Builder, x: Value, y: Value, *, pad_value: float = 0.0) -> Value:
    widths = split_elements(g, g.dims(x) - g.dims(y))
    return _add_padding(g, y, {axis: (0, width) for axis, width in enumerate(widths)}, "constant", pad_value)
