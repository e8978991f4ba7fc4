import numpy as np

from tests.ops.numerics import LARGE_INTEGERS, SPECIAL_FLOATS, format_calls, make_elementwise_check
from tests.oracle import Api, Raw, against_paddle, bools, f32, f64, i32, i64, u8

DEFINED_ON_ALL_REALS = format_calls(
    "paddle", "abs sign square exp expm1 sin cos tan atan sinh cosh tanh asinh erf floor ceil round trunc"
)
DEFINED_ON_UNIT_INTERVAL = format_calls(
    "paddle", "log log2 log10 log1p sqrt rsqrt reciprocal asin acos atanh logit erfinv"
)
ACOSH = format_calls("paddle", "acosh", "x * x + 1")
ALL_FUNCTIONS = f"{DEFINED_ON_ALL_REALS}, {ACOSH}, {DEFINED_ON_UNIT_INTERVAL.replace('(x)', '(u)')}"
SPECIAL_FUNCTIONS = (
    format_calls("paddle", "lgamma digamma i0 i0e i1 i1e") + ", [paddle.polygamma(x, n) for n in (1, 2, 3)]"
)
DTYPES = "('bool', 'uint8', 'int8', 'int16', 'int32', 'int64', 'float16', 'float32', 'float64')"

test_unary = against_paddle([
    Api(ALL_FUNCTIONS, x=f32(3, 9, low=-5, high=5), u=f32(3, 9, low=0, high=1), id="float32"),
    Api(ALL_FUNCTIONS, x=f64(3, 9, low=-5, high=5), u=f64(3, 9, low=0, high=1), check=make_elementwise_check(1e-11),
        id="float64"),
    Api(ALL_FUNCTIONS, x=f32(), u=f32(low=0, high=1), id="0-d"),
    Api(format_calls("paddle", "log1p expm1 asinh sinh atanh tanh"), x=[1e-12, -1e-7, 1e-4, 0.02],
        check=make_elementwise_check(1e-3)),
    Api(format_calls("paddle", "exp expm1 log log1p sqrt abs atan tanh erf floor trunc"), x=SPECIAL_FLOATS,
        id="not finite"),
    Api(format_calls("paddle", "round trunc floor ceil"),
        x=[-2.5, -1.5, -0.5, 0.49999997, 0.5, 1.5, 2.5, 8388609.0, 3e9]),
    Api("x.round(2), (x * 100).round(-1), paddle.sqrt(n), paddle.sin(n), n.floor()", x=f32(9), n=i64(4), only="pir"),
    Api("x.abs(), n.trunc(), x.clip(-8, 2**20), x + 1, x * 2, -x, n.exp(), n.log(), n.square()", x=LARGE_INTEGERS,
        n=i32(4)),
    Api(SPECIAL_FUNCTIONS, x=f64(40, low=-4, high=45), check=make_elementwise_check(1e-6), id="special functions"),
    Api("paddle.nextafter(x, y)", x=f32(2, 3), y=f32(2, 3), check=make_elementwise_check(0)),
    Api("paddle._C_ops.gammaincc(a, z)", a=f64(60, low=0.1, high=30), z=f64(60, low=0, high=30),
        check=make_elementwise_check(1e-9), only="pir"),
    Api("paddle.gammaln(x), paddle._C_ops.rint(x)", x=f32(5, low=0, high=9), only="pir"),
    Api("""(
        paddle.scale(x, 2., 3.), paddle.scale(x, 2., 3., False), paddle.scale(x, s, 1.), paddle.scale(n, 2.5, 1.5),
        paddle.scale(b, 40., 3.), x.clip(-1, 1), x.clip(min=0), x.clip(max=s), n.clip(2), n.clip(max=4), x.pow(3),
        x.abs().pow(0.3), n.pow(3), paddle.increment(s * 1, 2.), paddle.logit(x, 0.1),
    )""", x=f32(2, 3), s=f32(1), n=i64(5), b=u8(5), id="scale, clip and pow"),
    Api(f"[value.astype(to) for value in (x, n, b) for to in {DTYPES}]",
        x=[0.0, 0.5, 1.9, 100.2], n=np.array([0, 256, -1, 300], "int32"), b=bools(4), id="cast"),
    Api("h = x.astype('float16'); h.scale(2., 1.), h == h, h.isnan(), h.sum(0), h.exp()",
        x=f32(2, 3), only="pir"),
    Api("x.astype('int32'), x.astype('int64'), (x > 0).astype('int32').scale(300.).astype('uint8')", x=f32(9)),
    Raw("pow", {"X": f32(4, low=0), "FactorTensor": f32(1)}),
    Raw("transfer_dtype", {"X": f32(4)}, in_dtype=5, out_dtype=6),
])  # fmt: skip
