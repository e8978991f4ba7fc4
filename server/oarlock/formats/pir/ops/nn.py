"""Convolution, pooling, normalisation, resampling and attention."""

from oarlock.formats.pir.row import Row, VariableTable, make_same_name_rows
from oarlock.program import Op

_RENAME_LAYOUT = "data_format>data_layout"
_RENAME_KSIZE = "kernel_size>ksize"
_BATCH_NORM = Row(
    "batch_norm",
    "X Mean Variance Scale Bias",
    "Y MeanOut VarianceOut SavedMean SavedVariance ReserveSpace",
    _RENAME_LAYOUT,
    mutated_index=None,  # only the running statistics are in place, and inference does not update them
)
_RESIZE_INPUTS = "X OutSize SizeTensor Scale"


def _select_deformable_conv_version(op: Op, variables: VariableTable) -> None:
    if "Mask" not in op.inputs:
        op.type = "deformable_conv_v1"


def _split_conv_bias(op: Op, variables: VariableTable) -> list[Op]:
    bias = op.inputs.pop("Bias", None)
    if bias is None:
        return [op]
    outputs = op.outputs["Output"]
    unbiased = variables.add_temporary(variables.get_declaration(outputs[0]))
    op.outputs["Output"] = [unbiased]
    axis = -1 if op.attrs["data_format"].endswith("C") else 1
    return [op, Op("elementwise_add", {"X": [unbiased], "Y": bias}, {"Out": outputs}, {"axis": axis})]


ROWS = {
    **make_same_name_rows("conv2d conv3d conv3d_transpose depthwise_conv2d", "Input Filter", "Output"),
    **make_same_name_rows("conv2d_transpose depthwise_conv2d_transpose", "Input Filter @output_size[]", "Output"),
    **make_same_name_rows(
        "add_position_encoding channel_shuffle pixel_shuffle pixel_unshuffle shuffle_channel temporal_shift"
    ),
    **make_same_name_rows("fold unfold", "X", "Y"),
    **make_same_name_rows("fractional_max_pool2d fractional_max_pool3d", "X", "Out Mask"),
    **make_same_name_rows("lp_pool2d pool3d", attrs=_RENAME_KSIZE),
    **make_same_name_rows("max_pool2d_with_index max_pool3d_with_index", "X", "Out Mask", attrs=_RENAME_KSIZE),
    **{
        f"{mode}_interp": Row(f"{mode}_interp_v2", _RESIZE_INPUTS, attrs=_RENAME_LAYOUT)
        for mode in ("bicubic", "bilinear", "linear", "nearest", "trilinear")
    },
    "affine_channel": Row("affine_channel", "X Scale Bias"),
    "affine_grid": Row("affine_grid", "Theta @output_shape[]", "Output"),
    "batch_norm": _BATCH_NORM,
    "conv2d_transpose_bias": Row(
        "conv2d_transpose", "Input Filter Bias @output_size[]", "Output", then=_split_conv_bias
    ),
    "correlation": Row("correlation", "Input1 Input2", "Output"),
    "deformable_conv": Row(
        "deformable_conv", "Input Offset Filter Mask", "Output", then=_select_deformable_conv_version
    ),
    "depthwise_conv2d_bias": Row("depthwise_conv2d", "Input Filter Bias", "Output", then=_split_conv_bias),
    "depthwise_conv3d_bias": Row("conv3d", "Input Filter Bias", "Output", then=_split_conv_bias),
    "dropout": Row(
        "dropout", "X Seed @dropout_prob", "Out Mask", "p>dropout_prob mode>dropout_implementation -seed -fix_seed"
    ),
    "flash_attn": Row("flash_attn", "q k v fixed_seed_offset attn_mask", "out softmax softmax_lse seed_offset"),
    "grid_sample": Row("grid_sampler", "X Grid", "Output", add={"ties_to_even": True}),
    "group_norm": Row("group_norm", "X Scale Bias", "Y Mean Variance", _RENAME_LAYOUT),
    "instance_norm": Row("instance_norm", "X Scale Bias", "Y SavedMean SavedVariance"),
    "interp_antialias": Row("interp_antialias", _RESIZE_INPUTS, attrs=_RENAME_LAYOUT),
    "layer_norm": Row("layer_norm", "X Scale Bias", "Y Mean Variance"),
    "lrn": Row("lrn", "X", "Out MidOut"),
    "pool2d": Row("pool2d", "X @ksize[]"),
    "rms_norm": Row("rms_norm", "X Scale", "Y Invvar"),
    "spectral_norm": Row("spectral_norm", "Weight U V"),
    "sync_batch_norm_": _BATCH_NORM,
    "unpool": Row("unpool", "X Indices @output_size[]", attrs="padding>paddings", add={"unpooling_type": "max"}),
    "unpool3d": Row("unpool3d", "X Indices"),
}
