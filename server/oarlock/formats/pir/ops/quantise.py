"""PaddleSlim's quantisation ops. Their in-place forms update only running statistics, and only in training."""

from oarlock.formats.pir.row import Row, make_same_name_rows

ROWS = {
    **make_same_name_rows("fake_quantize_abs_max fake_quantize_dequantize_abs_max", "X", "Out OutScale"),
    **make_same_name_rows(
        "fake_channel_wise_quantize_abs_max fake_channel_wise_quantize_dequantize_abs_max", "X", "Out OutScale"
    ),
    **make_same_name_rows(
        "fake_quantize_moving_average_abs_max fake_quantize_dequantize_moving_average_abs_max",
        "X InScale InAccum InState",
        "Out OutScale OutState OutAccum",
        mutated_index=None,
    ),
    **make_same_name_rows(
        "quantize_linear dequantize_linear",
        "X Scale ZeroPoint InAccum InState",
        "Y OutState OutAccum OutScale",
        mutated_index=None,
    ),
    **make_same_name_rows("dequantize_abs_max fake_dequantize_max_abs", "X Scale"),
    "dequantize_log": Row("dequantize_log", "X Dict"),
    "fake_channel_wise_dequantize_max_abs": Row("fake_channel_wise_dequantize_max_abs", "X Scales"),
    "fake_quantize_range_abs_max": Row(
        "fake_quantize_range_abs_max", "X InScale Iter", "Out OutScale OutScales", mutated_index=None
    ),
    "llm_int8_linear": Row("llm_int8_linear", "x weight bias weight_scale", "out"),
    "moving_average_abs_max_scale": Row(
        "moving_average_abs_max_scale", "X InAccum InState", "Out OutScale OutState OutAccum", mutated_index=None
    ),
    "weight_dequantize": Row("weight_dequantize", "x scale", "out"),
    "weight_only_linear": Row("weight_only_linear", "x weight bias weight_scale", "out"),
    "weight_quantize": Row("weight_quantize", "x", "out scale"),
}
