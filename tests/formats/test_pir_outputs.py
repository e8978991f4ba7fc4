"""Programs whose outputs depend on how PIR's buffer aliasing, regions and lists are translated."""

import numpy as np

from tests.oracle import Api, against_paddle, f32

ITERATION_COUNT = np.array(3)

test_translated_program_matches_paddle = against_paddle(
    [
        Api(
            """
            i = paddle.zeros([], "int64")
            while i < n:
                x, y = y, x
                i += 1
            return x, y
            """,
            x=f32(2, 3),
            y=f32(2, 3),
            n=ITERATION_COUNT,
            only="pir",
            id="loop swaps its values",
        ),
        Api(
            """
            items, i = [], paddle.zeros([], "int64")
            while i < n:
                x = x * 2
                items.append(x)
                i += 1
            return paddle.concat(items), paddle.stack(items), items[0], items[-1]
            """,
            x=f32(2, 3),
            n=ITERATION_COUNT,
            only="pir",
            id="loop appends to an outer array",
        ),
        Api(
            """
            y, i = x + 1, paddle.zeros([], "int64")
            while i < n:
                if i == 1:
                    y[i] = x[0] * 5
                else:
                    y = y * 2
                i += 1
            return y
            """,
            x=f32(3, 2),
            n=ITERATION_COUNT,
            only="pir",
            id="branch in a loop writes in place",
        ),
        Api("y = x * 2; x, y, y", x=f32(2), only="pir", jit=True, id="outputs repeat and include an input"),
    ]
)
