import numpy as np

from tests.ops.numerics import LARGE_INTEGERS, SPECIAL_FLOATS, format_calls, make_elementwise_check
from tests.oracle import Api, Raw, against_paddle, bools, f32, f64, i8, i32, i64, u8

ARITHMETIC = format_calls("paddle", "add subtract multiply divide remainder maximum minimum heaviside", "x, y")
FLOAT_ARITHMETIC = f"{ARITHMETIC}, x.fmax(y), x.fmin(y), x.abs() ** y, paddle.lerp(x, y, x), "
FLOAT_ARITHMETIC += "paddle.atan2(x + y, x * y), paddle.add_n([x, x, x])"
INTEGER_ARITHMETIC = f"{ARITHMETIC}, x // y"
COMPARISONS = "x == y, x != y, x < y, x <= y, x > y, x >= y"
LOGICAL_OPS = format_calls("paddle", "logical_and logical_or logical_xor", "x, y") + ", paddle.logical_not(x)"
BITWISE_OPS = "x & y, x | y, x ^ y, ~x"
DIVISORS = np.array([3, -3, 1, -1, 7, -2])


def make_broadcast_axis_case(x_shape, y_shape, axis):
    names = ("add", "sub", "mul", "div", "max", "min")
    source = f"[op('elementwise_' + name, dict(X=x, Y=y), ['Out'], axis={axis}) for name in {names}]"
    return Api(
        source,
        x=f32(*x_shape),
        y=f32(*y_shape, fixed=True),
        only="legacy",
        id=f"{x_shape} and {y_shape} at axis {axis}",
    )


test_arithmetic = against_paddle([
    Api(FLOAT_ARITHMETIC, x=f32(2, 1, 5), y=f32(3, 1), id="float32"),
    Api(FLOAT_ARITHMETIC, x=f64(2, 1, 5), y=f64(3, 1), check=make_elementwise_check(1e-12), id="float64"),
    Api(FLOAT_ARITHMETIC, x=f32(), y=f32(), id="0-d"),
    Api("x + y, x * y, x / y, x < y", x=f32(0, 3), y=f32(3), id="empty", only="pir"),
    Api(INTEGER_ARITHMETIC, x=i32(4, 6, low=-20, high=20), y=DIVISORS.astype("int32"), id="int32"),
    Api(INTEGER_ARITHMETIC, x=LARGE_INTEGERS, y=DIVISORS, id="int64"),
    Api("x.maximum(y), x.minimum(y), x.clip(-5, 2**30)", x=LARGE_INTEGERS,
        y=np.array([5, 2**31 + 9, 2**32, 1, 2**33, 2**31])),
    Api("n = paddle.shape(x)[0] - 12; d = paddle.shape(x)[1]; n // d, n % d, d // n, d % n, n // 2, n % 2",
        x=f32(5, 3)),
    Api("""
        x = F.relu(x)
        n, d = x.argmax(1) - 9, x.argmin(1) + 2
        ints = [paddle.divide(n, d), n // d, n % d, n // -4, n % -4, (n * 40).astype('uint8'), n & d, n.abs(), n ** 2]
        [F.relu(value.astype('float32') + x[:, 0] + 99) for value in ints]
        """, x=f32(12, 16), id="small integers between float ops"),
    Api("x % y", x=[1e8, -5.5, 7, 6], y=[3.0, 2, -2, -3]),
    Api("x ** y", x=i64(6, low=-5), y=i64(6)),
    Api("paddle.fmax(x, y), paddle.fmin(x, y), paddle.atan2(x, y)", x=SPECIAL_FLOATS.repeat(7),
        y=np.tile(SPECIAL_FLOATS, 7)),
    Api("x // y, paddle.copysign(x, y), paddle.divide(x, y, rounding_mode='trunc')", x=f32(9), y=f32(9), only="pir"),
    Api("a + b, a * b, u + u + u", a=bools(6), b=bools(6), u=u8(6, high=256), only="pir"),
    *(Api(f"x {sign} y", x=i64(2), y=np.array([1, 0]), refused="by zero$", only="pir") for sign in ("//", "%")),
    make_broadcast_axis_case((2, 3, 4, 5), (3,), 1),
    make_broadcast_axis_case((2, 3, 4, 5), (2, 1), 0),
    make_broadcast_axis_case((3,), (2, 3, 4), 1),
    Raw("minus", {"X": f32(2, 3), "Y": f32(2, 3)}),
    Raw("grad_add", {"X": f32(2, 3), "Y": f32(2, 3)}),
    Api("""[
        op(name, dict(X=x, Y=y), ["Out", "IntermediateOut"], functor_list=pair, scale=3., save_intermediate_out=True)
        for name, pair in [
            ("fused_elemwise_activation", ["scale", "elementwise_add"]),
            ("fused_elemwise_activation", ["elementwise_mul", "tanh"]),
            ("fused_elemwise_add_activation", ["relu", "elementwise_add"]),
        ]
    ]""", x=f32(2, 3), y=f32(2, 3), only="legacy", id="fused_elemwise_activation"),
])  # fmt: skip

test_comparisons = against_paddle([
    Api(f"{COMPARISONS}, {LOGICAL_OPS}", x=SPECIAL_FLOATS[:, None], y=SPECIAL_FLOATS, id="floats"),
    Api(f"{COMPARISONS}, {LOGICAL_OPS}, {BITWISE_OPS}", x=LARGE_INTEGERS[:, None], y=LARGE_INTEGERS + np.arange(6) % 2,
        id="int64"),
    Api(f"{COMPARISONS}, {LOGICAL_OPS}, {BITWISE_OPS}", x=bools(3, 4), y=bools(4), id="bool"),
    Api(BITWISE_OPS, x=i8(6, low=-128, high=128), y=i8(6, low=-128, high=128)),
    Api("x == y, x != y, paddle.equal_all(x, y), paddle.equal_all(x, x), paddle.equal_all(x, x[:1])",
        x=[0.0, 1e-9], y=[1e-12, 0.0], id="nearly equal"),
    Api(format_calls("paddle", "isnan isinf isfinite") + ", paddle.isnan(n), paddle.nan_to_num(x)", x=SPECIAL_FLOATS,
        n=i64(2)),
    Api("[f(x, y, r, 0.01, nan) for f in (paddle.isclose, paddle.allclose) for r in (.0, .1) for nan in (False, True)]",
        x=[np.nan, np.inf, 1.0, 2.0], y=[np.nan, np.inf, 1.005, 2.1]),
    Api("paddle.where(c, x, y), paddle.where(c, n, n * 2)", c=bools(6), x=f32(2, 6), y=f32(1), n=LARGE_INTEGERS // 2),
    Api("paddle.where(c, c, ~d)", c=bools(6), d=bools(6), only="pir"),
    Api("[f(x, y, kind) for f in (paddle.bitwise_left_shift, paddle.bitwise_right_shift) for kind in (True, False)]",
        x=i32(9, low=-99, high=99), y=i32(9), only="pir"),
    Raw("isnan", {"X": SPECIAL_FLOATS}),
    Raw("isinf", {"X": f32(2, 3)}),
])  # fmt: skip
