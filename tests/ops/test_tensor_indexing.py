"""Ops that slice, gather, scatter, sort and count, against Paddle."""

import numpy as np

from tests.oracle import Api, Raw, against_paddle, bools, f32, f64, i32, i64, lod, weight

LARGE_INT64 = i64(3, 4, 5, low=2**60, high=2**61)
# A fed index has no magnitude bound, so its op runs on ONNX Runtime. An index from a shape or an argmax is bounded.
FROM_SHAPE = "k = paddle.shape(x)[0] - 2\n"
ASSIGN = "put = paddle.static.setitem\ns = np.s_\n"


def make_indexes(*values):
    return np.array(values, "int64")


def make_scalar(value):
    return np.array(value, "int64")


SLICES = """[
    x[1], x[-1], x[1:], x[:, -3:-1, 2], x[0, 1, 2], x[..., ::2], x[::-1, 3:0:-2], x[:, None, 1:100],
    x[-100:2, :, -1:-4:-1], x[k], x[:, k - 2], x[k:, :2], x[:, :k, ::2], x[:, k::-1],
    paddle.slice(x, [0, 2], [k, 1], [3, -1]),
]"""
ASSIGNMENTS = (
    ASSIGN
    + """[
    put(x + 0, s[1], 7), put(x + 0, s[:, 1:3], x[:, :2]), put(x + 0, s[..., -1], x[0, :, 0]),
    put(x + 0, s[::2, k], x[0, 0]),
    put(x + 0, s[::-1, :, 4:0:-2], x[:, :, :2]), put(x + 0, s[k, None, :, 1], x[:1, :, 0]), put(x + 0, s[k:], 1),
    put(x + 0, s[...], x[0, 0]), put(x + 0, s[0, 1, 2], 3),
    put(x + 0, s[1, :2], np.arange(5).astype(kind)),
]"""
)

test_slices = against_paddle([
    Api(SLICES, id="float32", x=f32(3, 4, 5), k=make_scalar(1)),
    Api(FROM_SHAPE + SLICES, id="on oneDNN", x=f32(3, 4, 5)),
    Api("x[:k], x.reshape([k, -1]), x.tile([k, 1])", id="a size of unknown length", x=f32(4, 3),
        k=i32(1, low=2, high=3),
        only="legacy"),
    Api(SLICES, id="int64", x=LARGE_INT64, k=make_scalar(1)),
    Api("x[2:1], x[:, 9:], x[:, 1:3:-1]", x=f32(3, 4), only="pir"),
    Api("paddle.strided_slice(x, [1], [3], [-1], [-1]), paddle.static.setitem(x + 0, np.s_[:, 2:2], 5)", x=f32(3, 4)),
    Api("x[paddle.shape(x)[1]]", x=f32(3, 2)),
    Api("x[k]", x=f32(3, 4), k=make_scalar(3), refused="index"),
    Api("kind = 'float32'\n" + ASSIGNMENTS, id="assign float32", x=f32(3, 4, 5), k=make_scalar(1)),
    Api(FROM_SHAPE + "kind = 'float32'\n" + ASSIGNMENTS, id="assign on oneDNN", x=f32(3, 4, 5)),
    Api("kind = 'int64'\n" + ASSIGNMENTS, id="assign int64", x=LARGE_INT64, k=make_scalar(1)),
    Api("x[:, 1] = True\nx[0] = y\nreturn x", x=bools(3, 4), y=bools(4)),
    Api("paddle.select_scatter(x, y, 1, 2), paddle.slice_scatter(x, y[:, None], [1], [1], [3], [2])",
        x=f64(3, 4, 5), y=f64(3, 5), only="pir"),
])  # fmt: skip

GATHERS = """
    [
        paddle.gather(x, i), paddle.gather(x, i.unsqueeze(1), 2), paddle.gather(x, i[0], 1),
        paddle.index_select(x, i, -1),
        paddle.gather_nd(x, pairs), paddle.gather_nd(x, pairs[:, :1]), paddle.gather_nd(x[0], pairs[0]),
        paddle.take_along_axis(x, j, 1),
        paddle.index_sample(x[0, :3], j[:, 0]), x[i], x[i, :, i], x[:, [0, 2], 1:], x[m], x[:, m[0]], paddle.take(x, i),
        paddle.masked_select(x, m.unsqueeze(2)), paddle.nonzero(m), paddle.nonzero(j),
        paddle.masked_fill(x, m.unsqueeze(2), 3),
    ]
"""
INDEXES = {
    "i": make_indexes(2, 0, 2),
    "j": i64(3, 2, 5, high=3),
    "pairs": i32(6, 2, high=3, fixed=[1]),
    "m": bools(3, 4),
}

test_gathers = against_paddle([
    Api(GATHERS, id="float32", x=f32(3, 4, 5), **INDEXES),
    Api(GATHERS, id="int64", x=LARGE_INT64, **INDEXES),
    Api("""
        [
            paddle.gather(x, i), paddle.index_select(x, i, 1), x[i, i],
            paddle.take_along_axis(x, i.unsqueeze(0), 1, False),
            paddle.scatter(x, i, x[:2]), paddle.scatter_nd_add(x, i.unsqueeze(1), x[:2]),
            paddle.index_add(x, i, 0, x[:2]),
            paddle.index_put(x, [i], x[0]), paddle.put_along_axis(x, i.unsqueeze(0), 9.0, 1, broadcast=False),
        ]
    """, id="negative indexes", x=f32(3, 4), i=make_indexes(-1, -3), only="pir"),
    Api("paddle.take_along_axis(x, j, 2, broadcast=False)", x=f32(3, 4, 5), j=i64(2, 2, 3, high=5), only="pir"),
    Api("paddle.gather(x, i)", x=f32(3, 4), i=make_indexes(-1), only="legacy", refused="index"),
    Api("paddle.gather(x, x.argmax(1))", x=np.eye(4, dtype="float32")[2:], refused="index"),
    Api("paddle.gather(x, i, 1)", x=f32(3, 4), i=make_indexes(0, 4), refused="index"),
    Api("paddle.gather_nd(x, i)", x=f32(3, 4), i=i64(1, 2, then=lambda _: [[0, 4]], fixed=[1]), refused="index"),
    Api("paddle.gather(x, i), x[x > 9], paddle.nonzero(x > 9), paddle.masked_select(x, x > 9)", x=f32(3, 4),
        i=make_indexes()),
    Api("paddle.multiplex([x, y], i), paddle.shard_index(k, 10, 3, 1)", x=f32(3, 4), y=f32(3, 4), i=i32(3, 1, high=2),
        k=i64(8, 1)),
    Raw("gather", {"X": lod(f32(3, 4), [[0, 1, 3]]), "Index": make_indexes(1, 2, 0)}),
])  # fmt: skip

SCATTERS = (
    ASSIGN
    + """[
    paddle.scatter(x, i, x), paddle.scatter(x, i, x, overwrite=False), paddle.scatter(x, i[0], x[1]),
    paddle.scatter_nd_add(x, pairs, x[0, :1].tile([6, 1])), paddle.scatter_nd(pairs, x[0, :1].tile([6, 1]), [3, 3, 5]),
    paddle.index_add(x, i, 1, x[:, :3]), paddle.index_put(x, [i, i], x[0, :3], True), paddle.index_put(x, [m], x[0, 0]),
    put(x + 0, s[m], 2), put(x + 0, s[:, i], 4), put(x + 0, s[i[:2], :, i[:2]], x[0, :, 0]),
    paddle.index_fill(x, i, 1, 6),
    paddle.diagonal_scatter(x, x[0, :, :3], 1, 0, 2), paddle.diagonal_scatter(x[0], x[0, 0, :2], -2),
]"""
)

test_scatters = against_paddle([
    Api(SCATTERS, id="float32", x=f32(3, 4, 5), i=INDEXES["i"], pairs=INDEXES["pairs"], m=INDEXES["m"]),
    Api(SCATTERS, id="int64", x=i64(3, 4, 5, low=2**55, high=2**56), i=INDEXES["i"], pairs=INDEXES["pairs"],
        m=INDEXES["m"]),
    Api("""
        [
            paddle.put_along_axis(x, j, y, 1, reduce, include_self, broadcast=False)
            for reduce in ("assign", "add", "mul", "mean", "amin", "amax") for include_self in (True, False)
        ]
    """, id="put_along_axis", x=f32(3, 4, 5), j=i64(2, 3, 5, high=4), y=f32(3, 3, 5)),
    Api("""
        i, j = x[:, 0, :3].argmax(1), x[:, :, :4].argmax(2, keepdim=True)
        pairs = paddle.stack([i, i], 1)
        [
            paddle.gather(x, i, 1), paddle.gather_nd(x, pairs), paddle.take_along_axis(x, j, 2), x[:, w],
            paddle.index_sample(x[0], j[0]), paddle.scatter(x, w, x), paddle.scatter(x, w, x, overwrite=False),
            paddle.scatter_nd_add(x, pairs, x[0, :3]), paddle.index_add(x, w, 1, x[:, :3]),
            paddle.index_put(x, [i, w], x[0, 0]), paddle.masked_fill(x, x > 0, 2.0),
            [paddle.put_along_axis(x, j % 2, x[..., :1], 1, mode, False, False) for mode in ("mul", "mean", "amax")],
        ]
    """, id="on oneDNN", x=f32(3, 4, 5), w=weight(make_indexes(2, 0, 2)), only="pir"),
    Api("paddle.scatter(x, i, x[:1])", x=f32(3, 4), i=make_indexes(3), refused="index"),
    Api("[op('fill_diagonal', {'X': x}, value=2.5, offset=n, wrap=w) for n in (0, 1, -1) for w in (False, True)]",
        id="fill_diagonal", x=f32(7, 3), only="legacy"),
])  # fmt: skip

SORTS = """
    [
        paddle.topk(x, 2), paddle.topk(x, 3, 0, largest=False), paddle.topk(x, k, 1), paddle.sort(x, 1),
        paddle.argsort(x),
        paddle.argsort(x, 0, descending=True), paddle.kthvalue(x, 2), paddle.kthvalue(x, 3, 1, keepdim=True),
    ]
"""
NON_FINITE = np.array([[1, np.nan, -np.inf, np.inf, 0], [np.inf, 2, np.nan, -1, 3]], "float32")

test_sorts = against_paddle([
    Api(SORTS, id="float32", x=f32(3, 4, 5), k=np.array([2], "int32")),
    Api(SORTS, id="int64", x=LARGE_INT64, k=np.array([2], "int32")),
    Api("paddle.topk(x, 3), paddle.topk(x, 4, largest=False), paddle.sort(x), paddle.argsort(x, descending=True)",
        x=NON_FINITE),
    Api("[paddle.argsort(x, descending=flag, stable=True) for flag in (False, True)]", x=i32(2, 50, high=4),
        only="pir"),
    Api("paddle.topk(x, 1), paddle.argsort(x), paddle.kthvalue(x, 1), paddle.mode(x)", x=f32()),
    Raw("top_k", {"X": lod(f32(5, 4), [[0, 2, 5]])}, ["Out", "Indices"], k=2),
    Api("paddle.mode(x), paddle.mode(x, 1, keepdim=True), paddle.mode(x.astype('float32'), 0)", x=i64(3, 4, 9, high=3)),
    Api("""
        [paddle.searchsorted(s, v), paddle.searchsorted(s, v, True, True), paddle.bucketize(v, s[0], right=True)]
    """, id="searchsorted", s=i64(2, 6, then=np.sort), v=i64(2, 9, low=-1, high=12)),
])  # fmt: skip

test_counts = against_paddle([
    Api("""
        [
            paddle.unique(x), paddle.unique(x, True, True, True), paddle.unique(x, True, True, True, 0, "int32"),
            paddle.unique(x.astype("float32"), axis=1), paddle.unique_consecutive(x, True, True),
            paddle.unique_consecutive(x, True, True, 0, "int32"),
        ]
    """, id="unique", x=i64(12, 2, high=2)),
    Raw("unique", {"X": i64(9, high=5)}, ["Out", "Index"], dtype=2),
    Raw("unique_with_counts", {"X": i64(9, high=5)}, ["Out", "Index", "Count"], dtype=3),
    Api("""
        [
            paddle.bincount(i), paddle.bincount(i, x, 20), paddle.bincount(i, i), paddle.histogram(x, 5),
            paddle.histogram(x, 4, -1, 1), paddle.histogram(i, 3), paddle.histogram(x * 0, 3),
        ]
    """, id="bincount and histogram", i=i64(30), x=f32(30)),
    Api("paddle.histogram(x, 4, weight=w), paddle.histogram(x, 5, -1.5, 1, density=True)", x=f32(30), w=f32(30),
        only="pir"),
    Api("paddle.bincount(i)", i=make_indexes(1, -1), refused="negative"),
])  # fmt: skip
