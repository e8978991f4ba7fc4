"""Fourier transforms, signal framing and overlap-add."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from oarlock.ops import Builder, TensorType, Value, kernel, lowers
from oarlock.ops.families.type_rules import get_slot_type
from oarlock.program import Array, Op

_INVERSE_NORMALIZATION = {"forward": "backward", "backward": "forward", "ortho": "ortho"}


def _get_complex_dtype(dtype: np.dtype[Any]) -> np.dtype[Any]:
    return np.result_type(dtype, np.complex64)


def _infer_fft_type(op: Op, types: Mapping[str, TensorType]) -> TensorType:
    x = get_slot_type(op, types, "X")
    axes = {axis % x.rank for axis in op.attrs["axes"]}
    dtype = np.finfo(x.dtype).dtype if op.type == "fft_c2r" else _get_complex_dtype(x.dtype)
    return TensorType.of(dtype, [None if axis in axes else size for axis, size in enumerate(x.shape)])


@kernel("fft_c2c", "fft_r2c", types=_infer_fft_type)
def fft(x: Array, *, axes: Sequence[int], normalization: str, forward: bool, onesided: bool = False) -> Array:
    """The inverse transform is conj(fft(conj(x))) with the opposite normalisation."""
    norm: Any = normalization if forward else _INVERSE_NORMALIZATION[normalization]
    spectrum = (np.fft.rfftn if onesided else np.fft.fftn)(x if forward else x.conj(), axes=axes, norm=norm)
    return np.asarray(spectrum if forward else spectrum.conj(), _get_complex_dtype(x.dtype))


@kernel("fft_c2r", types=_infer_fft_type)
def fft_c2r(x: Array, *, axes: Sequence[int], normalization: str, forward: bool, last_dim_size: int = 0) -> Array:
    norm: Any = _INVERSE_NORMALIZATION[normalization] if forward else normalization
    sizes = [*(x.shape[axis] for axis in axes[:-1]), last_dim_size or 2 * (x.shape[axes[-1]] - 1)]
    return np.asarray(np.fft.irfftn(x.conj() if forward else x, sizes, axes, norm), x.real.dtype)


def _infer_stft_type(op: Op, types: Mapping[str, TensorType]) -> TensorType:
    x, size = get_slot_type(op, types, "X"), op.attrs["n_fft"]
    return TensorType.of(
        _get_complex_dtype(x.dtype), [x.shape[0], size // 2 + 1 if op.attrs["onesided"] else size, None]
    )


@kernel("stft", types=_infer_stft_type)
def stft(x: Array, window: Array, *, n_fft: int, hop_length: int, normalized: bool, onesided: bool) -> Array:
    frames = np.lib.stride_tricks.sliding_window_view(x, n_fft, axis=1)[:, ::hop_length] * window
    normalization = "ortho" if normalized else "backward"
    return fft(frames.swapaxes(1, 2), axes=[1], normalization=normalization, forward=True, onesided=onesided)


@lowers("frame", lod=None)
def frame(g: Builder, x: Value, *, frame_length: int, hop_length: int, axis: int = -1) -> Value:
    length = g.dim(x, axis)
    g.check_range(g.ints([frame_length]), 1, length + 1, "frame_length")
    starts, sample_offsets = g.Range(0, g.scalar(length - frame_length + 1), hop_length), g.arange(frame_length)
    if axis == 0:
        return g.Gather(x, g.unsqueeze(starts, 1) + sample_offsets, axis=0)
    return g.Gather(x, g.unsqueeze(sample_offsets, 1) + starts, axis=x.rank - 1)


def _infer_overlap_add_type(op: Op, types: Mapping[str, TensorType]) -> TensorType:
    x = get_slot_type(op, types, "X")
    return x.with_shape([None, *x.shape[2:]] if op.attrs.get("axis") == 0 else [*x.shape[:-2], None])


@kernel("overlap_add", types=_infer_overlap_add_type, lod=None)
def overlap_add(x: Array, *, hop_length: int, axis: int = -1) -> Array:
    frames = x if axis == 0 else x.T
    frame_count, frame_length = frames.shape[:2]
    signal = np.zeros(((frame_count - 1) * hop_length + frame_length, *frames.shape[2:]), x.dtype)
    for start in range(0, frame_length, hop_length):  # within one hop, the frames do not overlap
        segment = frames[:, start : start + hop_length]
        signal[np.arange(frame_count)[:, None] * hop_length + start + np.arange(segment.shape[1])] += segment
    return signal if axis == 0 else signal.T
