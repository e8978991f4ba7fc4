"""Special functions, computed on the host in float64."""

import math
from collections.abc import Callable, Mapping

import numpy as np

from oarlock.ops import TensorType, kernel
from oarlock.ops.families.type_rules import get_slot_type, make_broadcast_rule
from oarlock.program import Array, Op
from oarlock_client.errors import InvalidArgumentError

# A recurrence shifts the argument by this much, after which the asymptotic series with these Bernoulli numbers is
# accurate to float64 precision.
_RECURRENCE_SHIFT = 16
_BERNOULLI_NUMBERS = {2: 1 / 6, 4: -1 / 30, 6: 1 / 42, 8: -1 / 30, 10: 5 / 66, 12: -691 / 2730, 14: 7 / 6}
_MAX_GAMMA_SHAPE = 10**6  # the number of terms grows with the square root of the shape parameter


def _is_pole(x: Array) -> Array:
    return np.asarray((x <= 0) & (x == np.floor(x)))


def _compute_lgamma(x: Array) -> Array:
    result = np.vectorize(math.lgamma, otypes=[np.float64])(np.where(_is_pole(x) | (x > 1e305), np.inf, x))
    return np.asarray(result)


def _compute_positive_polygamma(x: Array, n: int) -> Array:
    shifted = x + _RECURRENCE_SHIFT
    leading = math.factorial(n - 1) / shifted**n if n else -np.log(shifted)
    series = sum(
        b * math.factorial(k + n - 1) / math.factorial(k) / shifted ** (k + n) for k, b in _BERNOULLI_NUMBERS.items()
    )
    recurrence_terms = sum((x + step) ** -(n + 1.0) for step in range(_RECURRENCE_SHIFT)) + shifted ** -(n + 1.0) / 2
    return np.asarray((-1) ** (n + 1) * (leading + series + math.factorial(n) * recurrence_terms))


def _compute_polygamma(x: Array, n: int = 0) -> Array:
    """Negative arguments are reflected, with the n-th derivative of the cotangent as a polynomial in itself."""
    derivative = np.polynomial.Polynomial([0, 1])
    for _ in range(n):
        derivative = derivative.deriv() * [-1, 0, -1]
    positive_result = _compute_positive_polygamma(np.where(x < 0, 1 - x, x), n)
    reflected = (-1) ** n * positive_result - np.pi ** (n + 1) * derivative(1 / np.tan(np.pi * (x % 1)))
    pole = np.nan if n == 0 else (-1) ** (n + 1) * np.inf
    return np.where(x < 0, np.where(_is_pole(x), pole, reflected), positive_result)


def _compute_erfinv(x: Array) -> Array:
    """Winitzki's estimate, refined by Newton's method on whichever of erf and erfc avoids cancellation."""
    erf, erfc = (np.vectorize(function, otypes=[np.float64]) for function in (math.erf, math.erfc))
    magnitude, log = np.abs(x), np.log1p(-x * x)
    middle = 2 / (np.pi * 0.147) + log / 2
    root = np.where(
        magnitude < 0.1, magnitude * math.sqrt(np.pi) / 2, np.sqrt(np.sqrt(middle**2 - log / 0.147) - middle)
    )
    for _ in range(5):
        residual = np.where(magnitude < 0.5, erf(root) - magnitude, 1 - magnitude - erfc(root))
        root = root - residual * np.exp(root**2) * math.sqrt(np.pi) / 2
    return np.asarray(np.copysign(np.where(magnitude == 1, np.inf, root), x))


def _compute_scaled_bessel(x: Array, order: int) -> Array:
    """exp(-|x|) I(x), by the power series up to 30 and the asymptotic one beyond."""
    magnitude = np.abs(x)
    power_series, asymptotic_series = np.ones_like(x), np.ones_like(x)
    for k in range(60, 0, -1):
        power_series = 1 + power_series * magnitude**2 / (4 * k * (k + order))
    for k in range(20, 0, -1):
        asymptotic_series = 1 + asymptotic_series * ((2 * k - 1) ** 2 - 4 * order**2) / (8 * k * magnitude)
    scaled = np.where(
        magnitude < 30,
        power_series * (magnitude / 2) ** order * np.exp(-magnitude),
        asymptotic_series / np.sqrt(2 * np.pi * magnitude),
    )
    return np.asarray(scaled * np.sign(x) ** order)


_FUNCTIONS: dict[str, Callable[[Array], Array]] = {
    "lgamma": _compute_lgamma,
    "gammaln": _compute_lgamma,
    "digamma": _compute_polygamma,
    "erfinv": _compute_erfinv,
    "i0": lambda x: _compute_scaled_bessel(x, 0) * np.exp(np.abs(x)),
    "i1": lambda x: _compute_scaled_bessel(x, 1) * np.exp(np.abs(x)),
    "i0e": lambda x: _compute_scaled_bessel(x, 0),
    "i1e": lambda x: _compute_scaled_bessel(x, 1),
}


def _infer_float_types(op: Op, types: Mapping[str, TensorType]) -> tuple[TensorType, TensorType]:
    x = get_slot_type(op, types, "X")
    return (TensorType.of(np.float32, x.shape) if x.dtype.kind in "iub" else x,) * 2


@kernel(*_FUNCTIONS, "polygamma", outputs=["Out", "out"], types=_infer_float_types)
def apply_special_function(op: Op, x: Array, *, n: int = 0) -> tuple[Array, Array]:
    with np.errstate(all="ignore"):
        widened = x.astype(np.float64)
        result = _compute_polygamma(widened, n) if op.type == "polygamma" else _FUNCTIONS[op.type](widened)
        return (np.asarray(result, np.float32 if x.dtype.kind in "iub" else x.dtype),) * 2


@kernel("nextafter", outputs=["out"], types=make_broadcast_rule("X", "Y"))
def nextafter(x: Array, y: Array) -> Array:
    return np.asarray(np.nextafter(x, y))


@kernel("gammaincc", types=make_broadcast_rule("X", "Y"))
def gammaincc(x: Array, y: Array) -> Array:
    """Regularised: the series for its complement below y = x + 1, and Legendre's continued fraction above."""
    a, z = np.broadcast_arrays(x.astype(np.float64), y.astype(np.float64))
    max_shape = a.max(initial=0, where=np.isfinite(a))
    if max_shape > _MAX_GAMMA_SHAPE:
        raise InvalidArgumentError(f"the shape parameter X must be at most {_MAX_GAMMA_SHAPE}, got {max_shape}")
    series, fraction = np.ones_like(a), np.zeros_like(a)
    with np.errstate(all="ignore"):
        for k in range(100 + int(9 * math.sqrt(max_shape)), 0, -1):
            series = 1 + series * z / (a + k)
            fraction = k * (a - k) / (z - a + 2 * k + 1 + fraction)
        factor = np.exp(a * np.log(z) - z - _compute_lgamma(a))
        result = np.where(z < a + 1, 1 - factor * series / a, factor / (z - a + 1 + fraction))
    return np.where(np.isposinf(z), 0, result).astype(x.dtype)
