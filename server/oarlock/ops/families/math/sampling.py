"""Random tensors, with Paddle's distributions but not its random number sequence.

As in Paddle, seed 0 gives new samples on each run, and any other seed gives the same samples on every run.
"""

import statistics
from collections.abc import Mapping, Sequence

import numpy as np

from oarlock.ops import TensorType, kernel
from oarlock.ops.families.creation import FLOAT32, INT64, SHAPE_OPERANDS
from oarlock.ops.families.type_rules import get_slot_type, make_same_type_rule
from oarlock.ops.registry import TypeRule
from oarlock.program import Array, Op, dtype_of
from oarlock_client.errors import InvalidArgumentError


def _make_generator(seed: int = 0) -> np.random.Generator:
    return np.random.default_rng(abs(seed) or None)


def _make_random_type_rule(default_dtype: int) -> TypeRule:
    def infer_type(op: Op, types: Mapping[str, TensorType]) -> TensorType:
        if op.inputs.get("X") or op.inputs.get("x"):
            return get_slot_type(op, types, "X")
        shape = list(op.attrs.get("shape", ()))
        if names := next(filter(None, map(op.inputs.get, [*SHAPE_OPERANDS["shape"], "shape"])), None):
            shape = [None] * sum(types[name].size for name in names)  # type: ignore[misc]
        elif op.inputs.get("Input"):
            shape[op.attrs.get("output_dim_idx", 0)] = None
        return TensorType.of(dtype_of(op.attrs.get("dtype", default_dtype)), shape)

    return infer_type


def _get_output_shape(shape: Sequence[int], batch_source: Array | None, input_axis: int, output_axis: int) -> list[int]:
    sizes = list(shape)
    if batch_source is not None:
        sizes[output_axis] = batch_source.shape[input_axis]
    return sizes


@kernel(
    *("uniform_random", "uniform_random_batch_size_like", "uniform_random_inplace"),
    types=_make_random_type_rule(FLOAT32),
    operands=SHAPE_OPERANDS,
    random=True,
)
def uniform_random(
    x: Array | None = None,
    input: Array | None = None,
    *,
    shape: Sequence[int] = (),
    dtype: int = FLOAT32,
    min: float = -1.0,
    max: float = 1.0,
    seed: int = 0,
    input_dim_idx: int = 0,
    output_dim_idx: int = 0,
    diag_num: int = 0,
    diag_step: int = 0,
    diag_val: float = 1.0,
) -> Array:
    sizes = _get_output_shape(shape, input, input_dim_idx, output_dim_idx) if x is None else x.shape
    samples = _make_generator(seed).uniform(min, max, sizes)
    samples.reshape(-1)[:: diag_step + 1][:diag_num] = diag_val
    return samples.astype(dtype_of(dtype) if x is None else x.dtype)


@kernel(
    *("gaussian_random", "gaussian_random_batch_size_like"),
    types=_make_random_type_rule(FLOAT32),
    operands=SHAPE_OPERANDS,
    random=True,
)
def gaussian_random(
    input: Array | None = None,
    *,
    shape: Sequence[int] = (),
    dtype: int = FLOAT32,
    mean: float = 0.0,
    std: float = 1.0,
    seed: int = 0,
    input_dim_idx: int = 0,
    output_dim_idx: int = 0,
) -> Array:
    sizes = _get_output_shape(shape, input, input_dim_idx, output_dim_idx)
    return _make_generator(seed).normal(mean, std, sizes).astype(dtype_of(dtype))


@kernel("truncated_gaussian_random", types=_make_random_type_rule(FLOAT32), random=True)
def truncated_gaussian_random(
    *,
    shape: Sequence[int],
    dtype: int = FLOAT32,
    mean: float = 0.0,
    std: float = 1.0,
    seed: int = 0,
    a: float | None = None,
    b: float | None = None,
) -> Array:
    """Samples between `a` and `b`. Paddle 2 lacks these attributes, and uses two standard deviations from the mean."""
    normal = statistics.NormalDist(mean, std)
    low, high = normal.cdf(mean - 2 * std if a is None else a), normal.cdf(mean + 2 * std if b is None else b)
    return np.asarray(
        np.frompyfunc(normal.inv_cdf, 1, 1)(_make_generator(seed).uniform(low, high, shape)), dtype_of(dtype)
    )


@kernel("gaussian_inplace", outputs=["out"], types=make_same_type_rule("X"), random=True)
def gaussian_inplace(x: Array, *, mean: float = 0.0, std: float = 1.0, seed: int = 0) -> Array:
    return _make_generator(seed).normal(mean, std, x.shape).astype(x.dtype)


@kernel("randint", types=_make_random_type_rule(INT64), operands=SHAPE_OPERANDS, random=True)
def randint(*, low: int, high: int, shape: Sequence[int] = (), dtype: int = INT64, seed: int = 0) -> Array:
    return _make_generator(seed).integers(low, high, shape).astype(dtype_of(dtype))


def _infer_randperm_type(op: Op, types: Mapping[str, TensorType]) -> TensorType:
    return TensorType.of(dtype_of(op.attrs.get("dtype", INT64)), [op.attrs["n"]])


@kernel("randperm", types=_infer_randperm_type, random=True)
def randperm(*, n: int, dtype: int = INT64, seed: int = 0) -> Array:
    return _make_generator(seed).permutation(n).astype(dtype_of(dtype))


@kernel("bernoulli", "poisson", "standard_gamma", "exponential", types=make_same_type_rule("X"), random=True)
def sample_elementwise(op: Op, x: Array, *, lambda_: float = 1.0) -> Array:
    """One sample per element of `x`, which holds the distribution's parameter."""
    generator = _make_generator()
    match op.type:
        case "bernoulli":
            samples = generator.binomial(1, x)
        case "exponential":
            samples = generator.exponential(1 / lambda_, x.shape)  # type: ignore[assignment]
        case op_type:
            samples = getattr(generator, op_type)(x)
    return np.asarray(samples, x.dtype)


@kernel(
    "binomial", types=lambda op, types: TensorType.of(np.int64, get_slot_type(op, types, "Count").shape), random=True
)
def binomial(count: Array, prob: Array) -> Array:
    return np.asarray(_make_generator().binomial(count.astype(np.int64), prob), np.int64)


@kernel("dirichlet", types=make_same_type_rule("Alpha"), random=True)
def dirichlet(alpha: Array) -> Array:
    samples = np.maximum(_make_generator().standard_gamma(alpha), np.finfo(np.float64).tiny)
    return np.asarray(samples / samples.sum(-1, keepdims=True), alpha.dtype)


def _infer_multinomial_type(op: Op, types: Mapping[str, TensorType]) -> TensorType:
    return TensorType.of(np.int64, [*get_slot_type(op, types, "X").shape[:-1], None])


@kernel("multinomial", types=_infer_multinomial_type, random=True)
def multinomial(x: Array, *, num_samples: int = 1, replacement: bool = False) -> Array:
    min_positive_count = 1 if replacement else num_samples
    if not (x >= 0).all() or ((x > 0).sum(-1) < min_positive_count).any():
        raise InvalidArgumentError(
            f"each row of X must have at least {min_positive_count} positive weight(s) and no negative weight"
        )
    generator = _make_generator()
    if not replacement:  # the exponential-keys method: take the largest weight / Exp(1)
        return np.argsort(-x / generator.exponential(size=x.shape), -1)[..., :num_samples]
    rows = x.reshape(-1, x.shape[-1]).astype(np.float64)
    samples = [generator.choice(len(row), num_samples, p=row / row.sum()) for row in rows]
    return np.array(samples, np.int64).reshape(*x.shape[:-1], num_samples)


def _infer_sampling_id_type(op: Op, types: Mapping[str, TensorType]) -> TensorType:
    return TensorType.of(np.int64, get_slot_type(op, types, "X").shape[:1])


@kernel("sampling_id", types=_infer_sampling_id_type, ignores=["dtype"], random=True)
def sampling_id(x: Array, *, min: float = 0.0, max: float = 1.0, seed: int = 0) -> Array:
    is_below_sample = x.cumsum(1) <= _make_generator(seed).uniform(min, max, (len(x), 1))
    return np.asarray(is_below_sample[:, :-1].sum(1), np.int64)


@kernel("gumbel_softmax", types=make_same_type_rule("X"), random=True)
def gumbel_softmax(x: Array, *, temperature: float = 1.0, hard: bool = False, axis: int = -1) -> Array:
    noisy = np.atleast_1d(x + _make_generator().gumbel(size=x.shape)) / temperature
    noisy -= noisy.max(axis, keepdims=True)
    weights = noisy == 0 if hard else np.exp(noisy)
    return np.asarray(weights / weights.sum(axis, keepdims=True), x.dtype).reshape(x.shape)
