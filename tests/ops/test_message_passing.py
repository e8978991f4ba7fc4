"""The ops of `paddle.geometric` that send messages along edges."""

import numpy as np

from tests.oracle import Api, against_paddle, f32, i64

EDGES = {"src": np.array([0, 1, 2, 0, 4, 4]), "dst": np.array([1, 2, 1, 0, 1, 2])}
FOR_REDUCE = "for reduce in ('sum', 'mean', 'max', 'min')"

test_message_passing = against_paddle(
    [
        Api(f"[paddle.geometric.send_u_recv(x, src, dst, reduce) {FOR_REDUCE}]", x=f32(5, 3), **EDGES),
        Api(f"[paddle.geometric.send_u_recv(n, src, dst, reduce) {FOR_REDUCE}]", n=i64(5, 2, low=-9), **EDGES),
        Api("[paddle.geometric.send_u_recv(x, src, dst, out_size=n) for n in (0, 3, 7)]", x=f32(5, 2, 3), **EDGES),
        Api(
            "paddle.geometric.send_u_recv(x, src, dst, 'mean', out_size=n)",
            x=f32(5, 3),
            n=np.array([4], "int32"),
            **EDGES,
        ),
        Api(
            f"[paddle.geometric.send_ue_recv(x, e, src, dst, kind, reduce) for kind in ('sub', 'mul') {FOR_REDUCE}]",
            x=f32(5, 2, 3, fixed=[1, 2]),
            e=f32(6, 2, 1, fixed=[1, 2]),
            **EDGES,
        ),
        Api("paddle.geometric.send_ue_recv(x, e, src, dst, 'mul')", x=f32(5, 3, fixed=[1]), e=f32(6), **EDGES),
        Api(
            "[paddle.geometric.send_uv(x, y, src, dst, kind) for kind in ('add', 'sub', 'mul', 'div')]",
            x=f32(5, 2, 3, fixed=[1, 2]),
            y=f32(5, 3, low=1, fixed=[1]),
            **EDGES,
        ),
        Api("paddle.geometric.send_u_recv(x, src, dst)", x=f32(4, 3), **EDGES, refused="outside the range"),
        Api("paddle.geometric.send_u_recv(x, src, dst, out_size=2)", x=f32(5, 3), **EDGES, refused="outside the range"),
    ]
)
