"""Activations."""

from oarlock.formats.pir.row import Row, make_same_name_rows

ROWS = {
    **make_same_name_rows(
        "celu elu gelu gumbel_softmax log_softmax logsigmoid maxout relu selu sigmoid silu soft_relu"
    ),
    **make_same_name_rows("softmax softplus softsign stanh tanh tanh_shrink thresholded_relu"),
    "fused_softmax_mask": Row("fused_softmax_mask", "X Mask"),
    "hardshrink": Row("hard_shrink"),
    "hardsigmoid": Row("hard_sigmoid"),
    "hardswish": Row("hard_swish", add={"threshold": 6.0, "scale": 6.0, "offset": 3.0}),
    "hardtanh": Row("brelu"),
    "leaky_relu": Row("leaky_relu", attrs="negative_slope>alpha"),
    "mish": Row("mish", attrs="lambda>threshold"),
    "prelu": Row("prelu", "X Alpha"),
    "relu6": Row("relu6", add={"threshold": 6.0}),
    "rrelu": Row("rrelu", "X", "Out Noise"),
    "softshrink": Row("softshrink", attrs="threshold>lambda"),
    "swiglu": Row("swiglu", "X Y"),
    "swish": Row("swish", add={"beta": 1.0}),
}
