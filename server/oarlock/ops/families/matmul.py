"""Matrix products."""

import functools
from collections.abc import Sequence

from oarlock.ops import Builder, Unsupported, Value, lowers
from oarlock.ops.families.activation import apply_fused_activation
from oarlock.ops.families.onednn_int8 import Int8Scales, dequantise_tensor

_FC_WEIGHT_PADDING = 4  # extra rows and columns that Paddle's optimiser adds to avoid cache aliasing in MKL


def _apply_scale(x: Value, factor: float) -> Value:
    return x if factor == 1 else x * factor


def _prepare_operand(g: Builder, x: Value, shape: Sequence[int], order: Sequence[int], is_transposed: bool) -> Value:
    if shape and order:
        x = g.transpose(g.reshape(x, shape, copy_zeros=True), order)
    return g.move_axis(x, -1, -2) if is_transposed and x.rank > 1 else x


@lowers("matmul", "matmul_v2", "fused_matmul", "bmm")
def matmul(
    g: Builder,
    x: Value,
    y: Value,
    residual_data: Value | None = None,
    *,
    trans_x: bool = False,
    trans_y: bool = False,
    transpose_x: bool = False,
    transpose_y: bool = False,
    alpha: float = 1.0,
    head_number: int = 1,
    matmul_alpha: float = 1.0,
    fuse_activation: str = "",
    fuse_alpha: float = 0.0,
    fuse_beta: float = 0.0,
    fused_output_scale: float = 1.0,
    fused_reshape_x: Sequence[int] = (),
    fused_transpose_x: Sequence[int] = (),
    fused_reshape_y: Sequence[int] = (),
    fused_transpose_y: Sequence[int] = (),
    fused_transpose_out: Sequence[int] = (),
    fused_reshape_out: Sequence[int] = (),
    scale_x: float = 1.0,
    scale_y: float = 1.0,
    scale_in_eltwise: float = 0.0,
    scale_out: float = 1.0,
    force_fp32_output: bool = False,
) -> Value:
    """Attribute names differ between these op types, and any of them may have attributes from oneDNN fusion."""
    if head_number > 1:
        raise Unsupported(f"head_number must be at most 1, got {head_number}")
    int8 = Int8Scales(g, x, scale_out, force_fp32_output)
    x = _prepare_operand(
        g, dequantise_tensor(g, x, scale_x), fused_reshape_x, fused_transpose_x, trans_x or transpose_x
    )
    y = _prepare_operand(
        g, dequantise_tensor(g, y, scale_y), fused_reshape_y, fused_transpose_y, trans_y or transpose_y
    )
    product = _apply_scale(g.MatMul(x, y), matmul_alpha if g.op.type == "fused_matmul" else alpha)
    if fused_transpose_out and fused_reshape_out:
        product = g.reshape(g.transpose(product, fused_transpose_out), fused_reshape_out, copy_zeros=True)
    if residual_data is not None:
        product = product + dequantise_tensor(g, residual_data, scale_in_eltwise)
    product = _apply_scale(
        apply_fused_activation(g, product, fuse_activation, fuse_alpha, fuse_beta), fused_output_scale
    )
    return int8.quantise_result(product, fuse_activation)


def _flatten_and_matmul(g: Builder, x: Value, leading_rank: int, matrix: Value) -> Value:
    """`x`, with the axes after the first `leading_rank` flattened into one, times `matrix`."""
    return g.MatMul(
        x if x.rank == leading_rank + 1 else g.reshape(x, [g.dims(x, 0, leading_rank), g.dim(matrix, 0)]), matrix
    )


@lowers("mul")
def mul(
    g: Builder,
    x: Value,
    y: Value,
    *,
    x_num_col_dims: int = 1,
    y_num_col_dims: int = 1,
    scale_x: float = 1.0,
    scale_y: Sequence[float] = (1.0,),
    scale_out: float = 1.0,
    force_fp32_output: bool = False,
) -> Value:
    int8 = Int8Scales(g, x, scale_out, force_fp32_output)
    matrix = y if y.rank == 2 and y_num_col_dims == 1 else g.Flatten(y, axis=y_num_col_dims)
    product = _flatten_and_matmul(
        g, dequantise_tensor(g, x, scale_x), x_num_col_dims, int8.prepare_weight(matrix, scale_y, axis=1)
    )
    if y.rank != y_num_col_dims + 1:
        product = g.reshape(product, [g.dims(x, 0, x_num_col_dims), g.dims(y, y_num_col_dims)])
    return int8.quantise_result(product)


@lowers("fc", ignores=["fuse_residual_connection"])
def fc(
    g: Builder,
    input: Value,
    w: Value,
    bias: Value | None = None,
    residual_data: Value | None = None,
    *,
    in_num_col_dims: int = 1,
    activation_type: str = "",
    padding_weights: bool = False,
    fuse_activation: str = "",
    fuse_alpha: float = 0.0,
    fuse_beta: float = 0.0,
    fused_output_scale: float = 1.0,
    fused_reshape2_shape: Sequence[int] = (),
    scale_in: float = 1.0,
    scale_weights: Sequence[float] = (1.0,),
    scale_in_eltwise: float = 1.0,
    scale_out: float = 1.0,
    force_fp32_output: bool = False,
) -> Value:
    if padding_weights:
        unpadded = slice(-_FC_WEIGHT_PADDING)
        w = (
            g.Slice(w, [0, 0], [unpadded.stop] * 2)
            if w.const is None
            else g.constant(w.const[unpadded, unpadded].copy())
        )
    int8 = Int8Scales(g, input, scale_out, force_fp32_output)
    y = _flatten_and_matmul(
        g, dequantise_tensor(g, input, scale_in), in_num_col_dims, int8.prepare_weight(w, scale_weights, axis=1)
    )
    if bias := int8.prepare_bias(bias, w.shape[1]):
        y = y + bias
    if residual_data is not None:
        y = y + dequantise_tensor(g, residual_data, scale_in_eltwise)
    y = apply_fused_activation(g, apply_fused_activation(g, y, activation_type), fuse_activation, fuse_alpha, fuse_beta)
    y = _apply_scale(y, fused_output_scale)
    if fused_reshape2_shape:
        y = g.reshape(y, fused_reshape2_shape, copy_zeros=True)
    return int8.quantise_result(y, fuse_activation or activation_type)


@lowers("batch_fc")
def batch_fc(g: Builder, input: Value, w: Value, bias: Value) -> Value:
    return g.MatMul(input, w) + g.unsqueeze(bias, 1)


@lowers("mv")
def mv(g: Builder, x: Value, vec: Value) -> Value:
    return g.MatMul(x, vec)


@lowers("dot")
def dot(g: Builder, x: Value, y: Value) -> Value:
    """Uses MatMul, which unlike ReduceSum is exact for int64."""
    return g.squeeze(g.MatMul(g.unsqueeze(x, -2), g.unsqueeze(y, -1)), -2, -1)


@lowers("addmm", "baddbmm")
def addmm(g: Builder, input: Value, x: Value, y: Value, *, alpha: float = 1.0, beta: float = 1.0) -> Value:
    product = _apply_scale(g.MatMul(x, y), alpha)
    return product + _apply_scale(input, beta) if beta else product


@lowers("multi_dot")
def multi_dot(g: Builder, x: list[Value]) -> Value:
    product: Value = functools.reduce(g.MatMul, x)
    return product


@lowers("bilinear_tensor_product")
def bilinear_tensor_product(g: Builder, x: Value, y: Value, weight: Value, bias: Value | None = None) -> Value:
    """out[n, k] = x[n] @ weight[k] @ y[n]"""
    left_products = g.MatMul(x, g.Flatten(g.transpose(weight, [1, 0, 2]), axis=1))
    left_products = g.reshape(left_products, [g.dim(x, 0), g.dim(weight, 0), g.dim(weight, 2)])
    products = g.ReduceSum(left_products * g.unsqueeze(y, 1), [2], keepdims=False)
    return products if bias is None else products + g.flatten(bias)


@lowers("einsum")
def einsum(g: Builder, operands: list[Value], *, equation: str) -> Value:
    return g.Einsum(*operands, equation=equation.replace(" ", ""))
