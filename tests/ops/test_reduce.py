import numpy as np

from tests.ops.numerics import LARGE_INTEGERS, SPECIAL_FLOATS, format_calls, make_elementwise_check
from tests.oracle import Api, Raw, against_paddle, bools, f32, f64, i32, i64

AXIS_KEEPDIM_PAIRS = ((None, False), (None, True), (1, False), (-1, True), ([0, 2], False))
WITH_NANS = np.array([[1, np.nan, 4, 2], [np.nan] * 4, [5, 3, 8, 1]], "float32")


def format_reductions(names, axis_keepdim_pairs=AXIS_KEEPDIM_PAIRS):
    return f"[getattr(paddle, f)(x, axis=a, keepdim=k) for f in {names.split()} for a, k in {axis_keepdim_pairs}]"


FLOAT_REDUCTIONS = format_reductions("sum mean max min prod amax amin logsumexp")
SCANS = """(
    x.cumsum(), x.cumsum(1), x.cumprod(0), x.cumprod(-1), paddle.cummax(x, 1), paddle.cummin(x, 0, 'int32'),
    paddle.cummax(x),
)"""
NORMS = """(
    [paddle.linalg.norm(x, p, 1, p == 1) for p in (0, 1, 2, 3, 0.5, np.inf, -np.inf)], paddle.linalg.norm(x),
    paddle.linalg.norm(x, 'fro', [1, 2]), [paddle.dist(x, x[0] * 2, p) for p in (0, 1, 2, np.inf)],
    F.normalize(x), F.cosine_similarity(x, x * x), F.pairwise_distance(x[0], x[1]), paddle.cdist(x, x * 2, 1.),
    paddle.renorm(x, 2., 1, 3.),
)"""

test_reductions = against_paddle([
    Api(FLOAT_REDUCTIONS, x=f32(2, 3, 4), id="float32"),
    Api(format_reductions("sum mean max prod logsumexp", AXIS_KEEPDIM_PAIRS[::2]), x=f64(2, 3, 4),
        check=make_elementwise_check(1e-12), id="float64"),
    Api(format_reductions("sum mean max prod logsumexp argmax", ((None, False), (-1, True))), x=f32(), id="0-d"),
    Api(format_reductions("sum max min prod", AXIS_KEEPDIM_PAIRS[::2]), x=i32(2, 3, 4, low=-3, high=4), id="int32"),
    Api(format_reductions("sum max min argmax argmin", AXIS_KEEPDIM_PAIRS[:4]), x=LARGE_INTEGERS.reshape(2, 3),
        id="int64"),
    Api(format_reductions("all any sum"), x=bools(2, 3, 4), id="bool"),
    Api("x.sum(0), x.sum(1), x.prod(0), x.mean(0), n.sum(0), (x > 0).all(0), (x > 0).any(0)",
        x=f32(0, 3), n=i64(0, 3), only="pir", id="empty"),
    Api("x.prod()", x=np.array([2**40 + 1, 2**20 + 1]), refused="product of integers", only="pir"),
    Api(format_reductions("argmax argmin", AXIS_KEEPDIM_PAIRS[:4]) + ", x.argmax(0, dtype='int32')",
        x=f32(5, 40, then=np.round), id="ties"),
    Api("x.sum(dtype='float64'), x.logsumexp(1), paddle.count_nonzero(x)", x=[[-np.inf, 1], [500, 501]]),
    Api(format_reductions("var std nansum nanmean", AXIS_KEEPDIM_PAIRS[1:]) + ", x.var(1, False), x.median(2)",
        x=f32(2, 3, 4), id="statistics"),
    Api("x.nansum(1), x.nanmedian(1), x.nanmedian(), x.nanmedian([0, 1], True)", x=WITH_NANS, only="pir"),
    Api("[f(x, [1], k, True, c) for f in (paddle._C_ops.var, paddle._C_ops.std) for k, c in ((True, 1.), (False, 0.))]",
        x=f32(2, 3, 4), only="pir"),
    Api("paddle._C_ops.nansum(x, [1], paddle.pir.core.DataType.UNDEFINED, True)", x=WITH_NANS, only="pir"),
    Api("x.median(1), x.median(1, mode='min'), x.nanmedian(1, mode='min')", x=WITH_NANS, only="pir"),
    Api("x.max(), x.min(), x.maximum(x * 0), x.argmax(), x.argmin()", x=SPECIAL_FLOATS[[4, 1, 2, 6]].clip(-3e38, 3e38)),
    Api("paddle.reduce_as(x, y)", x=f32(2, 3, 4), y=f32(3, 1), only="pir"),
    Api(format_calls("paddle.geometric", "segment_sum segment_mean segment_max segment_min", "x, ids"),
        x=f32(5, 3), ids=np.array([0, 0, 2, 2, 3])),
    Raw("mean", {"X": f32(2, 3)}),
    Raw("reduce_sum", {"X": i32(2, 3)}, dim=[1]),
    Raw("reduce_mean", {"X": f32(2, 3)}, dim=[1], reduce_all=True, keep_dim=True),
    Raw("frobenius_norm", {"X": f32(2, 3, 4)}, dim=[1, 2]),
])  # fmt: skip

test_cumulative_ops = against_paddle([
    Api(f"{SCANS}, x.logcumsumexp(), x.logcumsumexp(1)", x=f32(3, 7, then=np.round), id="floats"),
    Api(SCANS, x=LARGE_INTEGERS.reshape(2, 3), id="int64"),
    Api("x.cumsum(), x.cumsum(0), x.cumprod(0)", x=f32()),
    Api("n.cumsum(0)", n=i32(5), only="pir"),
    Raw("cumsum", {"X": f32(3, 4)}, axis=0, exclusive=True, reverse=True),
    Raw("logcumsumexp", {"X": f32(3, 4)}, axis=1, exclusive=True, reverse=True),
])  # fmt: skip

test_norms = against_paddle([
    Api(NORMS, x=f32(2, 3, 4), id="float32"),
    Api(NORMS, x=f64(2, 3, 4), id="float64"),
    Raw("norm", {"X": f32(2, 3, 4)}, outputs=["Out", "Norm"], axis=1, epsilon=0.1),
    Raw("l1_norm", {"X": f32(2, 3)}),
    Raw("squared_l2_norm", {"X": f32(2, 3)}),
    Raw("clip_by_norm", {"X": f32(2, 3)}, max_norm=1.0),
])  # fmt: skip
