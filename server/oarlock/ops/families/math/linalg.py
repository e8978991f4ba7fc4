"""Linear algebra beyond matrix products. Decompositions run on NumPy's LAPACK, over any leading batch axes.

Their result types come from the program's declarations, which are correct in every Paddle version with these ops.
"""

import functools
from typing import Any

import numpy as np

from oarlock.ops import Builder, Value, kernel, lowers
from oarlock.ops.families.type_rules import make_same_type_rule
from oarlock.program import Array, dtype_of

_INT32 = 2  # Paddle's dtype code
_DEFAULT_CROSS_AXIS = 9  # this value of `dim` selects the first axis of size 3


def _conjugate_transpose(x: Array) -> Array:
    return x.conj().swapaxes(-1, -2)


@lowers("cross")
def cross(g: Builder, x: Value, y: Value, *, dim: int = _DEFAULT_CROSS_AXIS) -> Value:
    axis = x.shape.index(3) if dim == _DEFAULT_CROSS_AXIS else dim
    gather = functools.partial(g.Gather, axis=axis)
    return gather(x, [1, 2, 0]) * gather(y, [2, 0, 1]) - gather(x, [2, 0, 1]) * gather(y, [1, 2, 0])


@lowers("kron", lod=None)
def kron(g: Builder, x: Value, y: Value) -> Value:
    rank = max(x.rank, y.rank)
    x, y = (g.unsqueeze(operand, *range(rank - operand.rank)) for operand in (x, y))
    blocks = g.unsqueeze(x, *range(1, 2 * rank, 2)) * g.unsqueeze(y, *range(0, 2 * rank, 2))
    return g.reshape(blocks, g.dims(x) * g.dims(y)) if rank else blocks


@kernel("inverse", outputs=["Output"], types=make_same_type_rule("Input"))
def inverse(input: Array) -> Array:
    return np.linalg.inv(input)


@kernel("matrix_power", types=make_same_type_rule("X"))
def matrix_power(x: Array, *, n: int) -> Array:
    return np.linalg.matrix_power(x, n)


@kernel("determinant", lod=None)
def determinant(input: Array) -> Array:
    return np.asarray(np.linalg.det(input))


@kernel("slogdeterminant", lod=None)
def slogdeterminant(input: Array) -> Array:
    return np.stack(np.linalg.slogdet(input))


@kernel("slogdet_v2", outputs=["Sign", "Logdet"], lod=None)
def slogdet(x: Array) -> Any:
    return np.linalg.slogdet(x)


@kernel("cholesky", types=make_same_type_rule("X"))
def cholesky(x: Array, *, upper: bool = False) -> Array:
    return _conjugate_transpose(np.linalg.cholesky(_conjugate_transpose(x))) if upper else np.linalg.cholesky(x)


@kernel("solve", lod=None)
def solve(x: Array, y: Array) -> Array:
    if y.ndim == 1 or y.shape == x.shape[:-1]:
        return np.linalg.solve(x, y[..., None])[..., 0]
    return np.linalg.solve(x, y)


@kernel("triangular_solve", lod=None)
def triangular_solve(
    x: Array, y: Array, *, upper: bool = True, transpose: bool = False, unitriangular: bool = False
) -> Array:
    matrix = np.triu(x) if upper else np.tril(x)
    if unitriangular:
        matrix = np.where(np.eye(x.shape[-1], dtype=bool), 1, matrix)
    return np.linalg.solve(matrix.swapaxes(-1, -2) if transpose else matrix, y)


@kernel("cholesky_solve", lod=None)
def cholesky_solve(x: Array, y: Array, *, upper: bool = False) -> Array:
    lower = np.tril(_conjugate_transpose(y) if upper else y)
    return np.linalg.solve(_conjugate_transpose(lower), np.linalg.solve(lower, x))


@kernel("svd", outputs=["U", "S", "VH"], lod=None)
def svd(x: Array, *, full_matrices: bool = False) -> Any:
    return np.linalg.svd(x, full_matrices)


@kernel("svdvals", outputs=["S"], lod=None)
def svdvals(x: Array) -> Array:
    return np.linalg.svd(x, compute_uv=False)


@kernel("qr", outputs=["Q", "R"], lod=None)
def qr(x: Array, *, mode: str = "reduced") -> tuple[Array, Array]:
    q, r = np.linalg.qr(x, "complete" if mode == "complete" else "reduced")
    return np.empty(0, x.dtype) if mode == "r" else q, r


@kernel("eigh", "eigvalsh", outputs=["Eigenvalues", "Eigenvectors"], lod=None)
def eigh(x: Array, *, uplo: str = "L") -> Any:
    return np.linalg.eigh(x, "U" if uplo == "U" else "L")


@kernel("eig", outputs=["Eigenvalues", "Eigenvectors"], lod=None)
def eig(x: Array) -> tuple[Array, ...]:
    return tuple(result.astype(np.result_type(x, np.complex64)) for result in np.linalg.eig(x))


@kernel("eigvals", lod=None)
def eigvals(x: Array) -> Array:
    return np.linalg.eigvals(x).astype(np.result_type(x, np.complex64))


def _compute_rank(x: Array, hermitian: bool, atol: Array | float, rtol: Array | float | None) -> Array:
    singular_values = np.abs(np.linalg.eigvalsh(x)) if hermitian else svdvals(x)
    if rtol is None:
        rtol = np.where(np.greater(atol, 0), 0, np.finfo(singular_values.dtype).eps * max(x.shape[-2:]))
    tolerance = np.maximum(atol, rtol * singular_values.max(-1, initial=0))
    return np.asarray((singular_values > tolerance[..., None]).sum(-1), np.int64)


@kernel("matrix_rank", lod=None)
def matrix_rank(
    x: Array,
    tol_tensor: Array | None = None,
    *,
    tol: float = 0.0,
    use_default_tol: bool = True,
    hermitian: bool = False,
    dtype: int = _INT32,
) -> Array:
    tolerance = tol if tol_tensor is None else tol_tensor
    rank = _compute_rank(x, hermitian, 0.0, None) if use_default_tol else _compute_rank(x, hermitian, tolerance, 0.0)
    return rank.astype(dtype_of(dtype))


@kernel("matrix_rank_atol_rtol", lod=None)
def matrix_rank_atol_rtol(x: Array, atol: Array, rtol: Array | None = None, *, hermitian: bool = False) -> Array:
    return _compute_rank(x, hermitian, atol, rtol)


@kernel("lstsq", outputs=["Solution", "Residuals", "Rank", "SingularValues"], lod=None)
def lstsq(x: Array, y: Array, *, rcond: float = 0.0, driver: str = "gels") -> tuple[Array, ...]:
    """The LAPACK drivers differ in algorithm, and in which results they omit."""
    singular_values = svdvals(x)
    rank = np.asarray((singular_values > rcond * singular_values[..., :1]).sum(-1), np.int32)
    solution = np.linalg.pinv(x, rcond) @ y
    is_overdetermined = x.shape[-2] > x.shape[-1] and driver != "gelsy" and (rank == x.shape[-1]).all()
    residuals = np.square(x @ solution - y).sum(-2) if is_overdetermined else np.empty(0, x.dtype)
    return solution, residuals, rank, singular_values


@kernel("lu", outputs=["Out", "Pivots", "Infos"], ignores=["pivots"], lod=None)
def lu(x: Array) -> tuple[Array, Array, Array]:
    """LU factorisation with partial pivoting, in the packed format of LAPACK's getrf, which NumPy does not expose."""
    factors = x.reshape(-1, *x.shape[-2:]).copy()
    batch_indexes, step_count = np.arange(len(factors)), min(x.shape[-2:])
    pivots, first_zero = np.zeros((len(factors), step_count), np.int32), np.zeros(len(factors), np.int32)
    for step in range(step_count):
        rows = step + np.abs(factors[:, step:, step]).argmax(1)
        factors[batch_indexes, step], factors[batch_indexes, rows] = (
            factors[batch_indexes, rows],
            factors[batch_indexes, step],
        )
        pivots[:, step], pivot = rows + 1, factors[:, step, step, None]
        first_zero[(first_zero == 0) & (pivot[:, 0] == 0)] = step + 1
        factors[:, step + 1 :, step] /= np.where(pivot == 0, 1, pivot)
        factors[:, step + 1 :, step + 1 :] -= factors[:, step + 1 :, step, None] * factors[:, None, step, step + 1 :]
    return factors.reshape(x.shape), pivots.reshape(*x.shape[:-2], step_count), first_zero.reshape(x.shape[:-2])


@kernel("lu_unpack", outputs=["Pmat", "L", "U"], ignores=["unpack_ludata", "unpack_pivots"], lod=None)
def lu_unpack(x: Array, pivots: Array) -> tuple[Array, Array, Array]:
    row_count, step_count = x.shape[-2], min(x.shape[-2:])
    row_swaps = pivots.reshape(-1, step_count) - 1
    batch_indexes, order = np.arange(len(row_swaps)), np.tile(np.arange(row_count), (len(row_swaps), 1))
    for step, rows in enumerate(row_swaps.T):
        order[batch_indexes, step], order[batch_indexes, rows] = order[batch_indexes, rows], order[batch_indexes, step]
    permutation = np.eye(row_count, dtype=x.dtype)[order].swapaxes(-1, -2).reshape(*x.shape[:-2], row_count, row_count)
    return (
        permutation,
        np.tril(x[..., :step_count], -1) + np.eye(row_count, step_count, dtype=x.dtype),
        np.triu(x[..., :step_count, :]),
    )


@kernel("lu_solve", lod=None)
def lu_solve(b: Array, lu: Array, pivots: Array, *, trans: str = "N") -> Array:
    matrix = functools.reduce(np.matmul, lu_unpack(lu, pivots))
    return np.linalg.solve({"N": matrix, "T": matrix.swapaxes(-1, -2), "C": _conjugate_transpose(matrix)}[trans], b)
