"""Nodes that compute each element separately, with broadcasting."""

import functools
from collections.abc import Callable

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from oarlock.engines.pytorch.nodes.registry import translates
from oarlock.engines.pytorch.tensors import get_torch_dtype

_DIRECT: dict[str, Callable[..., Tensor]] = {
    **{name: getattr(torch, name.lower()) for name in ("Abs", "Neg", "Ceil", "Floor", "Round", "Reciprocal", "Sqrt")},
    **{name: getattr(torch, name.lower()) for name in ("Exp", "Log", "Erf", "Relu", "Sigmoid", "Add", "Sub", "Mul")},
    **{name: getattr(torch, name.lower()) for name in ("Sin", "Cos", "Tan", "Asin", "Acos", "Atan", "Sinh", "Cosh")},
    **{name: getattr(torch, name.lower()) for name in ("Tanh", "Asinh", "Acosh", "Atanh", "IsNaN", "IsInf", "Where")},
    **{name: getattr(torch, f"logical_{name.lower()}") for name in ("Not", "And", "Or", "Xor")},
    **{f"Bitwise{name}": getattr(torch, f"bitwise_{name.lower()}") for name in ("Not", "And", "Or", "Xor")},
    "Equal": torch.eq,
    "Less": torch.lt,
    "LessOrEqual": torch.le,
    "Greater": torch.gt,
    "GreaterOrEqual": torch.ge,
    "Softplus": F.softplus,
    "Softsign": F.softsign,
    "HardSwish": F.hardswish,
    "Mish": F.mish,
    "Identity": lambda x: x,
    "Max": lambda *operands: functools.reduce(torch.maximum, operands),
    "Min": lambda *operands: functools.reduce(torch.minimum, operands),
    "Sum": lambda *operands: functools.reduce(torch.add, operands),
    "Div": lambda x, y: torch.div(x, y, rounding_mode=None if x.is_floating_point() else "trunc"),
    "Pow": lambda x, y: torch.pow(x, y).to(x.dtype),
    "Sign": lambda x: torch.where(x.isnan(), x, x.sign()),  # PyTorch's sign of NaN is 0
    "PRelu": lambda x, slope: torch.where(x < 0, x * slope, x),
}
for _op_type, _function in _DIRECT.items():
    translates(_op_type)(_function)


@translates("Cast")
def cast_tensor(x: Tensor, *, to: int) -> Tensor:
    return x.to(get_torch_dtype(to))


@translates("Mod")
def compute_remainder(x: Tensor, y: Tensor, *, fmod: int = 0) -> Tensor:
    return torch.fmod(x, y) if fmod else torch.remainder(x, y)


@translates("Clip")
def clip_tensor(x: Tensor, low: Tensor | None = None, high: Tensor | None = None) -> Tensor:
    return x if low is None and high is None else torch.clamp(x, low, high).reshape(x.shape)


@translates("LeakyRelu")
def apply_leaky_relu(x: Tensor, *, alpha: float = 0.01) -> Tensor:
    return F.leaky_relu(x, alpha)


@translates("Elu")
def apply_elu(x: Tensor, *, alpha: float = 1.0) -> Tensor:
    return F.elu(x, alpha)


@translates("Gelu")
def apply_gelu(x: Tensor, *, approximate: str = "none") -> Tensor:
    return F.gelu(x, approximate=approximate)


@translates("HardSigmoid")
def apply_hard_sigmoid(x: Tensor, *, alpha: float = 0.2, beta: float = 0.5) -> Tensor:
    if (alpha, beta) == (float(np.float32(1 / 6)), 0.5):
        return F.hardsigmoid(x)
    return (x * alpha).add_(beta).clamp_(0, 1)


@translates("QuantizeLinear")
def quantise_tensor(x: Tensor, scale: Tensor, zero_point: Tensor | None = None, *, axis: int = 1) -> Tensor:
    levels = torch.round(x / _align_with_axis(scale, axis, x.ndim))
    if zero_point is not None:
        levels += _align_with_axis(zero_point, axis, x.ndim)
    dtype = torch.uint8 if zero_point is None else zero_point.dtype
    return levels.clamp_(torch.iinfo(dtype).min, torch.iinfo(dtype).max).to(dtype)


@translates("DequantizeLinear")
def dequantise_tensor(x: Tensor, scale: Tensor, zero_point: Tensor | None = None, *, axis: int = 1) -> Tensor:
    levels = x.to(scale.dtype)
    if zero_point is not None:
        levels = levels - _align_with_axis(zero_point, axis, x.ndim)
    return levels * _align_with_axis(scale, axis, x.ndim)


def _align_with_axis(vector: Tensor, axis: int, rank: int) -> Tensor:
    return vector.reshape(()) if vector.numel() == 1 else vector.reshape(-1, *[1] * (rank - axis % rank - 1))
