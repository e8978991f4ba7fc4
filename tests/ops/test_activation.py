from tests.ops.numerics import format_calls, make_elementwise_check
from tests.oracle import Api, Raw, against_paddle, f32, f64, weight

WITH_DEFAULTS = format_calls(
    "F",
    "relu relu6 leaky_relu elu celu selu gelu sigmoid log_sigmoid silu swish hardsigmoid hardswish hardtanh softplus "
    "mish softsign tanhshrink hardshrink softshrink thresholded_relu softmax log_softmax",
)
WITH_ATTRIBUTES = """(
    F.leaky_relu(x, 1.5), F.elu(x, 0.5), F.celu(x, 0.5), F.selu(x, 1.25, 0.5), F.gelu(x, True), F.hardtanh(x, -2., 3.),
    F.hardsigmoid(x, 0.25, 0.125), F.softplus(x, 2, 3), F.hardshrink(x, 2.), F.softshrink(x, 2.),
    F.thresholded_relu(x, 2.), F.softmax(x, 1), F.log_softmax(x, 0),
    F.maxout(x, 2), F.maxout(x, 3, axis=-1), F.glu(x, 1), paddle.stanh(x, .5, 2.),
)"""

test_activations = against_paddle([
    Api(WITH_DEFAULTS, x=f32(3, 17, low=-8, high=8), id="defaults"),
    Api(WITH_DEFAULTS, x=f32(12, low=-60, high=120), id="saturated"),
    Api(WITH_DEFAULTS, x=f32(), id="0-d"),
    Api(WITH_DEFAULTS, x=f64(3, 17, low=-3, high=4), check=make_elementwise_check(1e-6), id="float64"),
    Api(format_calls("F", "relu sigmoid gelu hardswish softplus softmax"), x=f32(0, 3), id="empty"),
    Api(WITH_ATTRIBUTES, x=f32(2, 4, 3, 6, low=-5, high=5), id="attributes"),
    Api(WITH_ATTRIBUTES, x=f64(2, 4, 3, 6, low=-5, high=5), id="attributes in float64"),
    Api("F.prelu(x, one), F.prelu(x, w), F.prelu(x, w, 'NHWC'), F.prelu(x[0, 0], w), F.prelu(x[0, 0, 0], one)",
        x=f32(2, 3, 3, 3), one=weight(f32(1)), w=weight(f32(3))),
    Api("F.thresholded_relu(x, 0.5, 7.), F.swiglu(x), F.swiglu(x, x * 2), F.rrelu(x, training=False)",
        x=f32(3, 4), only="pir"),
    Raw("prelu", {"X": f32(2, 3, 4), "Alpha": weight(f32(1, 3, 4))}, mode="element"),
    Raw("soft_relu", {"X": f32(9)}, threshold=1.0),
    Raw("mish", {"X": f32(9)}, threshold=1.0),
])  # fmt: skip
