"""Pooling and unpooling."""

import numpy as np

from tests.oracle import Api, Raw, against_paddle, f32, f64

IMAGE, VOLUME = f32(2, 3, 9, 8, fixed=[1]), f32(1, 2, 5, 6, 7, fixed=[1])
TIES = f32(2, 3, 9, 8, fixed=[1], then=np.round)
WINDOWS = "[(2, 2, 0), (3, 2, 1), ([3, 2], [1, 3], [1, 0]), (3, 2, [0, 1, 2, 1]), (3, 2, 'SAME'), (4, 1, 'SAME')]"

test_pool = against_paddle(
    [
        Api(
            f"[F.max_pool2d(x, *w, ceil_mode=c) for w in [*{WINDOWS}, (1, 3, 0)] for c in (False, True)]",
            id="max",
            x=IMAGE,
        ),
        Api(
            f"[F.avg_pool2d(x, *w, bool(c), bool(e)) for w in {WINDOWS} for c in (0, 1) for e in (0, 1)]",
            id="average",
            x=IMAGE,
        ),
        Api(
            "F.max_pool2d(x, 2), F.avg_pool2d(x, [3, 2]), F.avg_pool2d(x, 2, exclusive=False)",
            id="shorter than the window",
            x=f32(1, 2, 1, 5, fixed=[1]),
        ),
        Api(
            """
            sizes = [1, [3, 4], [1, 5], [4, 1], [6, 3], 11]
            [F.adaptive_avg_pool2d(x, s) for s in sizes], [F.adaptive_max_pool2d(x, s) for s in sizes]
            """,
            id="adaptive",
            x=IMAGE,
        ),
        Api(
            """
            last, line = x.transpose([0, 2, 3, 1]), x.flatten(2)
            (F.max_pool2d(last, 3, 2, 1, data_format='NHWC'), F.avg_pool2d(last, 2, ceil_mode=True, data_format='NHWC'),
             F.adaptive_avg_pool2d(last, 1, 'NHWC'), F.adaptive_avg_pool2d(last, [2, 3], 'NHWC'),
             F.max_pool1d(line, 3, 2, 1), F.avg_pool1d(line, 5, ceil_mode=True), F.adaptive_avg_pool1d(line, 7),
             F.max_pool3d(v, 2, ceil_mode=True), F.avg_pool3d(v, 3, 2, 1), F.avg_pool3d(v, 3, 2, 1, True, False),
             F.adaptive_avg_pool3d(v, 1), F.adaptive_avg_pool3d(v, [2, 3, 4]),
             F.max_pool3d(v.transpose([0, 2, 3, 4, 1]), 3, 2, 'SAME', data_format='NDHWC'))
            """,
            id="layouts and ranks",
            x=IMAGE,
            v=VOLUME,
        ),
        Api("F.max_pool2d(x, 3, 2, 1), F.avg_pool2d(x, 2), F.adaptive_avg_pool2d(x, 1)", x=f64(1, 2, 5, 6)),
        Api("F.adaptive_avg_pool2d(x, [n[0], n[1]])", x=IMAGE, n=np.array([4, 3]), only="pir"),
        Api(
            """
            (F.max_pool2d(x, 3, 2, 1, return_mask=True), F.max_pool2d(x, 2, return_mask=True, ceil_mode=True),
             F.adaptive_max_pool2d(x, [4, 3], True), F.max_pool3d(v, 2, return_mask=True),
             F.adaptive_max_pool3d(v, [2, 4, 3], True))
            """,
            id="with index",
            x=TIES,
            v=VOLUME,
        ),
        Api(
            """
            (F.max_unpool2d(*F.max_pool2d(x, 2, return_mask=True), 2, output_size=[9, 8]),
             F.max_unpool1d(*F.max_pool1d(x.flatten(2), 3, return_mask=True), 3),
             F.max_unpool3d(*F.max_pool3d(v, 2, return_mask=True), 2))
            """,
            id="unpool",
            x=IMAGE,
            v=f32(1, 2, 4, 6, 2, fixed=[1]),
        ),
        Api("F.max_unpool2d(x, at, 2)", x=f32(1, 1, 1, 1), at=np.full((1, 1, 1, 1), 4, "int32"), refused="Indices"),
        Api(
            """
            ([F.lp_pool2d(x, p, 3, 2, 1) for p in (1, 2, 3, float('inf'))], F.lp_pool2d(x, 2, 2, ceil_mode=True),
             F.lp_pool1d(x.flatten(2), 2, 4))
            """,
            id="lp",
            x=IMAGE,
            only="pir",
        ),
        Api(
            """
            (F.fractional_max_pool2d(x, [4, 5], random_u=0.3, return_mask=True),
             F.fractional_max_pool2d(x, 3, 2, random_u=0.8), F.fractional_max_pool3d(v, [2, 4, 3], random_u=0.6))
            """,
            id="fractional",
            x=IMAGE,
            v=VOLUME,
            only="pir",
        ),
        Raw("pool2d", {"X": IMAGE}, pooling_type="max", ksize=[-1, -1], global_pooling=True, paddings=[1, 1]),
    ]
)
