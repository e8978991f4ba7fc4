"""Paddle as the test oracle: it computes the expected outputs.

A test file is a table of cases, one line each:

    from tests.oracle import Api, Raw, against_paddle, f32, i64, layer, lod, weight

    test_conv = against_paddle([
        Api("F.conv2d(x, w, stride=2, padding='SAME')", x=f32(1, 3, 8, 8), w=weight(f32(4, 3, 3, 3))),
        Api("x.sin(), x.cos(), [x.sum(a) for a in (0, 1)]", x=f32(2, 3)),        # many outputs share one export
        Api("lstm(x)", lstm=layer("nn.LSTM(4, 8)"), x=f32(2, 5, 4), only="pir"),
        Api('''
            while x.sum() < 100:
                x = x * 2
            return x
        ''', x=f32(3, low=1, high=2)),
        Api("F.embedding(ids, w)", ids=np.array([9]), w=weight(f32(4, 2)), refused="lookup_table"),
        Raw("sequence_pool", {"X": lod(f32(5, 3), [[0, 2, 5]])}, unfetched=["MaxIndex"], pooltype="SUM"),
        Raw("split", {"X": f32(4, 6)}, outputs={"Out": 3}, num=3, axis=1),
        Raw("concat", {"X": [f32(1, 2), f32(3, 2)], "AxisTensor": np.array([0], "int32")}),
    ])

`Api` source can use `paddle`, `nn`, `F`, `np` and its inputs. It is exported in the legacy format by Paddle 2.6.2 and
as PIR by 3.3.1, and the Paddle that wrote a model computes its expected outputs. Source with Python control flow, item
assignment or a `layer` goes through `paddle.jit.to_static`; the rest is built as a static graph, where
`paddle.static.nn` works too. `jit=` overrides that choice. `Raw` is one legacy op, saved unmodified. To chain such ops,
call `op("type", {"X": x}, ["Out"], **attrs)` in an `Api` with `only="legacy"`.

Both take `only="legacy"|"pir"`, `id=`, `refused="regex"` (loading or running must raise an OarlockError that
matches) and `check=function(actual, expected)` (replaces the comparison of the output lists, for ties and randomness).

Inputs are NumPy arrays or come from `f32`, `f64`, `f16`, `i64`, `i32`, `i8`, `u8` and `bools`; see `inputs.py`.

Each case is exported with static and with dynamic dimensions, and each export runs on both engines. These runs are
divided between the two formats, and half have passes off. As many dimensions are dynamic as Paddle can export and run.

The test process never imports Paddle. `PADDLE2` and `PADDLE3` are worker processes that run any function
(`paddles.py`). Exports and expected outputs are cached in `.cache/oracle`; a failure names its model's directory.
`coverage.py` lists the op types that the cases exercise.
"""

from tests.oracle.cases import Api, Raw, against_paddle
from tests.oracle.inputs import bools, f16, f32, f64, i8, i32, i64, layer, lod, u8, weight
from tests.oracle.paddles import PADDLE2, PADDLE3, PADDLES, PaddleError

__all__ = [
    "PADDLE2",
    "PADDLE3",
    "PADDLES",
    "Api",
    "PaddleError",
    "Raw",
    "against_paddle",
    "bools",
    "f16",
    "f32",
    "f64",
    "i8",
    "i32",
    "i64",
    "layer",
    "lod",
    "u8",
    "weight",
]
