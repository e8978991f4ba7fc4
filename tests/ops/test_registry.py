"""Checks the registry against Paddle's op declarations, the PIR translation table, and Paddle2ONNX's op list."""

import pytest

from oarlock.formats.pir.ops import ROWS, find_row
from oarlock.ops.registry import find_definition, get_definitions
from oarlock.program import Op
from tests.oracle import PADDLE2

# Rows that name an op without a definition, so that a user who registers one gets its slots by name.
UNDEFINED_OPS_BY_REASON = {
    "training only": "auc bipartite_match yolov3_loss",
    "no CPU kernel in Paddle": """llm_int8_linear max_with_index min_with_index top_p_sampling weight_dequantize
        weight_only_linear""",
    "not written by an export": """index_elementwise_get index_elementwise_put index_elementwise_put_with_tensor
        index_select_strided shape_broadcast variance""",
    "not implemented": "correlation margin_cross_entropy lookup_table_dequant weight_quantize",
}
# Slots and attributes that Paddle 2.6.2 declares and that a definition deliberately rejects.
EXPECTED_UNHANDLED_FIELDS = {
    # In 2.6 this name belongs to another op, which runs only on a GPU.
    "rms_norm": "begin_norm_axis bias norm_bias norm_weight quant_max_bound quant_min_bound quant_round_type residual",
}

# The ops that Paddle2ONNX converts: the mappers of release 2.1.0, and documented ops that only earlier releases had.
PADDLE2ONNX_LEGACY_OPS = """
    abs acos affine_channel anchor_generator arg_max arg_min argsort asin assign assign_value atan atan2 batch_norm
    bicubic_interp_v2 bilinear_interp bilinear_interp_v2 bitwise_and bitwise_not bitwise_or bitwise_xor bmm box_clip
    box_coder brelu cast ceil clip collect_fpn_proposals concat conv2d conv2d_transpose conv3d cos cosh cumsum data_norm
    deformable_conv depthwise_conv2d depthwise_conv2d_transpose dequantize_linear dist distribute_fpn_proposals dot
    dropout einsum elementwise_add elementwise_div elementwise_floordiv elementwise_max elementwise_min elementwise_mod
    elementwise_mul elementwise_pow elementwise_sub elu empty equal erf exp expand expand_as_v2 expand_v2 eye
    fill_any_like fill_constant fill_constant_batch_size_like fill_zeros_like flatten2 flatten_contiguous_range flip
    floor gather gather_nd gaussian_random gelu generate_proposals greater_equal greater_than grid_sampler group_norm
    hard_shrink hard_sigmoid hard_swish im2sequence index_put index_sample index_select instance_norm isfinite
    isfinite_v2 isinf isinf_v2 isnan isnan_v2 layer_norm leaky_relu less_equal less_than linear_interp linear_interp_v2
    linspace lod_reset log log10 log1p log2 log_softmax logical_and logical_not logical_or logical_xor logsigmoid
    logsumexp lookup_table lookup_table_v2 lstm masked_select matmul matmul_v2 max_pool2d_with_index
    max_pool3d_with_index mean meshgrid mish mul multiclass_nms multiclass_nms2 multiclass_nms3 mv nearest_interp
    nearest_interp_v2 norm not_equal one_hot_v2 p_norm pad pad2d pad3d partial_concat partial_sum pixel_shuffle pool2d
    pool3d pow prelu prior_box quantize_linear range reciprocal reduce_all reduce_any reduce_max reduce_mean reduce_min
    reduce_prod reduce_sum relu relu6 repeat_interleave reshape2 rnn roi_align roll round rsqrt scale scatter
    scatter_nd_add select_input selu sequence_expand set_value shape share_data sigmoid sign silu sin sinh size slice
    softmax softmax_with_cross_entropy softplus softshrink softsign split sqrt square squeeze2 stack strided_slice sum
    swish take_along_axis tan tanh tanh_shrink temporal_shift thresholded_relu tile top_k top_k_v2 transpose2 tril_triu
    trilinear_interp trilinear_interp_v2 unbind unfold uniform_random uniform_random_batch_size_like unique unsqueeze2
    unstack where where_index yolo_box
"""
PADDLE2ONNX_PIR_OPS = """
    abs acos add add_n all any arange argmax argmin argsort array_length array_read array_to_tensor array_write_ asin
    assign assign_out_ assign_value atan atan2 batch_norm bicubic_interp bilinear_interp bitwise_and bitwise_not
    bitwise_or bitwise_xor bmm cast ceil clip concat conv2d conv2d_transpose conv3d conv3d_transpose cos cosh
    create_array cross_entropy_with_softmax cumsum deformable_conv depthwise_conv2d depthwise_conv2d_transpose
    dequantize_linear dist divide dot dropout einsum elementwise_pow elu embedding empty equal erf exp expand expand_as
    eye fft_r2c flatten flip floor floor_divide full full_int_array full_like full_with_tensor gather gather_nd gaussian
    gelu greater_equal greater_than grid_sample group_norm hardshrink hardsigmoid hardswish hardtanh index_put
    index_sample index_select instance_norm isfinite isinf isnan layer_norm leaky_relu less_equal less_than
    linear_interp linear_v2 linspace log log10 log1p log2 log_softmax logical_and logical_not logical_or logical_xor
    logsigmoid logsumexp masked_select matmul max max_pool2d_with_index max_pool3d_with_index maximum mean meshgrid min
    minimum mish multiclass_nms3 multinomial multiply mv nearest_interp nonzero not_equal numel one_hot p_norm pad pad3d
    partial_concat partial_sum pixel_shuffle pool2d pool3d pow prelu print prod put_along_axis quantize_linear
    reciprocal relu relu6 remainder repeat_interleave reshape rnn roi_align roll round rsqrt scale scatter
    scatter_nd_add select_input selu set_value set_value_ set_value_with_tensor set_value_with_tensor_ shape shape64
    share_data share_data_ sigmoid sign silu sin sinh slice softmax softplus softshrink softsign split split_with_num
    sqrt square squeeze stack strided_slice subtract sum swish take_along_axis tan tanh tanh_shrink temporal_shift
    thresholded_relu tile topk transpose tril trilinear_interp triu unbind unfold uniform unique unsqueeze unstack
    where yolo_box
"""


def describe_declarations(output_directory):
    """For each op type: its input slots, its attribute names, and the attributes' defaults."""
    from paddle.base import core, framework

    declarations = {}
    for proto in framework.get_all_op_protos():
        defaults = {**core.get_op_attrs_default_value(proto.type.encode()), **core.get_op_extra_attrs(proto.type)}
        defaults = {name: value for name, value in defaults.items() if isinstance(value, int | float | str | list)}
        declarations[proto.type] = [slot.name for slot in proto.inputs], [attr.name for attr in proto.attrs], defaults
    return declarations


@pytest.fixture(scope="module")
def declarations():
    all_declarations = PADDLE2.cached(describe_declarations)[1]
    return {op_type: all_declarations[op_type] for op_type in get_definitions() if op_type in all_declarations}


def test_every_slot_and_attribute_that_paddle_declares_is_handled(declarations):
    unhandled_by_op = {}
    for op_type, (slots, attrs, defaults) in declarations.items():
        op = Op(op_type, {slot: ["x"] for slot in slots}, {}, dict.fromkeys(attrs, "any") | defaults)
        unhandled = {field.split()[1].partition("=")[0] for field in find_definition(op_type).list_unhandled_fields(op)}
        if unhandled:
            unhandled_by_op[op_type] = " ".join(sorted(unhandled))
    assert unhandled_by_op == EXPECTED_UNHANDLED_FIELDS


def test_every_pir_row_has_definition_or_is_listed_as_undefined():
    undefined_ops = {row.type for row in ROWS.values()} - get_definitions().keys()
    assert undefined_ops == set(" ".join(UNDEFINED_OPS_BY_REASON.values()).split())


def test_every_pir_row_operand_is_handled():
    unhandled_by_op = {}
    for name, row in ROWS.items():
        slots = {slot.strip("@[]"): ["x"] for slot in row.inputs.split() if slot != "_"}
        variants = get_definitions().get(row.type, {}).values()
        unhandled_by_variant = [
            list(definition.list_unhandled_fields(Op(row.type, slots, {}, dict(row.add)))) for definition in variants
        ]
        if unhandled_by_variant and all(unhandled_by_variant) and not row.then:
            unhandled_by_op[name] = unhandled_by_variant[0]
    assert not unhandled_by_op


def test_every_op_that_paddle2onnx_converts_has_definition():
    assert not set(PADDLE2ONNX_LEGACY_OPS.split()) - get_definitions().keys()
    rows = {name: find_row(f"1.{name}") for name in PADDLE2ONNX_PIR_OPS.split()}
    assert not [name for name, row in rows.items() if row is None or row.type not in get_definitions()]
