"""Ops that reshape, join, split, repeat and pad, against Paddle."""

import numpy as np
import pytest

import oarlock
from oarlock.formats import read_program, write_program
from oarlock.program import Op
from tests.oracle import Api, Raw, against_paddle, bools, f32, f64, i32, i64, lod, u8
from tests.support.answers import assert_same_answers, in_order

LARGE_INT64 = i64(2, 3, 4, low=2**60, high=2**61, fixed=[1])
SEQUENCES = lod(f32(5, 4), [[0, 2, 5]])


def make_sizes(*values):
    return i32(len(values), then=lambda _: values, fixed=True)


def make_scalar(value):
    return np.array(value, "int32")


test_shapes = against_paddle([
    Api("""
        [
            paddle.shape(x), paddle.numel(x), paddle.assign(x), paddle.static.Print(x), x.reshape([0, -1]),
            x.reshape([paddle.shape(x)[1], 2, -1]), x.reshape(s), x.flatten(), x.flatten(1), x.flatten(0, -2),
            x.unsqueeze([0, -1, 2]), x.unsqueeze([3, 0]), x.transpose([2, 0, 1]), x.moveaxis(0, -1),
        ]
    """, id="reshapes", x=f32(2, 3, 4), s=make_sizes(3, -1, 0)),
    Api("x.squeeze(), x.squeeze(0), x.squeeze([-2, 1]), x.squeeze(1)", x=f32(1, 3, 1, 4, fixed=[0, 1, 2])),
    Api("""
        [
            paddle.shape(x), paddle.numel(x), x.reshape([1, 1]), x.flatten(), x.squeeze(), x.unsqueeze(-1),
            x.transpose([]), paddle.stack([x, x]), x.tile([2]), x.expand([2, 3]), x.reshape([1]).reshape([]),
            x.flip([]),
        ]
    """, id="0-d", x=f32()),
    Api("""
        [
            paddle.numel(x), x.flatten(1), x.flatten(), x.reshape([-1, 2]), x.unsqueeze(1), x.transpose([1, 0, 2]),
            paddle.concat([x, y]), paddle.split(x, 2, 2), x[:, 1], x.tile([1, 2, 1]), x.flip(0), x.roll(1, 0),
        ]
    """, id="empty", x=f32(0, 3, 4), y=f32(2, 3, 4), only="pir"),
    Api("""
        [
            op("flatten2", {"X": x}, ["Out"], ["XShape"], axis=2),
            op("flatten2", {"X": x}, ["Out"], ["XShape"], axis=0),
            op("reshape", {"X": x, "Shape": s}, shape=[2, 2, 6]), op("transpose", {"X": x}, axis=[1, 0, 2]),
            op("share_data", {"X": x}), op("memcpy", {"X": x}, dst_place_type=0),
            op("expand", {"X": x}, expand_times=[2, 1, 3]),
            op("expand", {"X": x, "ExpandTimes": s}), op("reverse", {"X": x}, axis=[0, 2]),
            op("memcpy_d2h", {"X": x}, dst_place_type=0),
        ]
    """, id="Paddle 1 op types", x=f32(2, 3, 4), s=make_sizes(4, 2, 3), only="legacy"),
    Api("x.reshape([0, 2, 2]), x.unsqueeze(1), paddle.concat([x, x], 1), paddle.split(x, 2, 1), x[:, 1:]",
        id="LoD", x=SEQUENCES, only="legacy"),
])  # fmt: skip

JOINS = """
    [
        paddle.concat([x, y]), paddle.concat([x, y, x], -1), paddle.concat([x]), paddle.stack([x, y], -1),
        paddle.split(x, 2, -1), paddle.split(x, [1, -1, 1], 2), paddle.split(x, 1), paddle.unbind(x, 1),
        x.tile([2, 1]), x.tile([2, 1, 1, 3]), x[:, :1].expand([2, -1, 5, 4]), x.flip([0, -1]), x[:1].expand_as(y),
    ]
"""

test_joins_and_repeats = against_paddle([
    Api(JOINS, id="float32", x=f32(2, 3, 4, fixed=[1]), y=f32(2, 3, 4)),
    Api(JOINS, id="int64", x=LARGE_INT64, y=LARGE_INT64),
    Api(JOINS, id="bool", x=bools(2, 3, 4, fixed=[1]), y=bools(2, 3, 4), only="pir"),
    Api("""
        [
            paddle.split(x, [n, -1], 2), x.tile([n, 1]), x.tile(s), x[:1].expand([n, -1, 4]), x[:1, :1, :1].expand(s),
            paddle.broadcast_tensors([x[:, :1], x[0], x[:1, :, :1]]), x.roll(1), x.roll([-4, 9], [1, -1]), x.roll(3, 1),
            x.roll(s, [0, 1, 2]), x.repeat_interleave(2), x.repeat_interleave(3, 1), x.repeat_interleave(s, 1),
            paddle.rot90(x), paddle.chunk(x, 2), paddle.unstack(y, -2),
        ]
    """, id="sizes in tensors", x=f32(2, 3, 4), y=f32(2, 3, 4, fixed=[1]), n=make_scalar(3), s=make_sizes(2, 1, 3)),
    Api("""
        n = paddle.shape(x)[0]
        [
            paddle.split(x, [n, -1], 2), x.tile([n, 1]), x[:1].expand([n, -1, 4]), x.roll(n, 1), x.roll(9, -1),
            x.roll(n, 0), x.roll(6, 1), paddle.concat([x[n:], x]), x[:, n + 5 :],
            paddle.broadcast_tensors([x[:, :1], x[0]]), x.repeat_interleave(3, 1),
            [F.pad(x, [2, 1], mode, data_format="NCL") for mode in ("constant", "reflect", "replicate", "circular")],
        ]
    """, id="sizes from shapes, which stay on oneDNN", x=f32(2, 3, 4)),
    Api("paddle.split(x, 2), x.flatten(), x[:, 1], x.unsqueeze(0)", x=u8(2, 3), only="pir"),
    Api("x.repeat_interleave(s, -1)", x=f64(2, 4), s=make_sizes(0, 2, 3, 0)),
    Raw("partial_concat", {"X": [f32(2, 5), f32(2, 5)]}, start_index=-3, length=2),
    Raw("partial_sum", {"X": [f32(2, 5), f32(2, 5)]}, start_index=1, length=-1),
    Raw("concat", {"X": [f32(0, 2), f32(3, 2)]}, axis=0),
    Raw("concat", {"X": [lod(f32(5, 2), [[0, 2], [0, 2, 5]]), lod(f32(3, 2), [[0, 1, 3], [0, 1, 2, 3]])]}, axis=0),
    Api("op('sequence_pool', {'X': paddle.concat([x, y])}, ['Out', 'MaxIndex'], pooltype='SUM')[0]",
        x=lod(f32(5, 2), [[0, 2, 5]]), y=lod(f32(3, 2), [[0, 3]]), only="legacy"),
    Api("x.squeeze(), x.squeeze().exp()", x=f32(1, 3, 1, 4)),
])  # fmt: skip

PADS = """
    [
        [F.pad(x, [2, 1, 0, 2], mode, 1.5, layout) for layout in ("NCHW", "NHWC")]
        + [F.pad(x[0], [1, 2], mode, data_format="NCL"), F.pad(x.unsqueeze(1), p, mode, data_format="NCDHW")]
        for mode in ("constant", "reflect", "replicate", "circular")
    ], F.pad(x, [0, 1, 2, 0, 0, 0, 3, 1], value=-2.0), F.zeropad2d(x, [1, 0, 0, 1])
"""

test_pads = against_paddle([
    Api(PADS, id="float32", x=f32(2, 3, 4, 5), p=make_sizes(1, 2, 3, 0, 2, 1)),
    Api(PADS, id="int64", x=i64(2, 3, 4, 5, low=2**60, high=2**61), p=make_sizes(1, 2, 3, 0, 2, 1), only="pir"),
    Api("F.pad(x, [7, 9, 0, 0], 'circular'), F.pad(x, [-1, 2, 0, -2])", x=f64(1, 2, 4, 3)),
    Api("F.pad(x, [3, 0, 0, 0], 'reflect')", x=f32(1, 2, 4, 3), refused="pad3d", only="pir"),
    Api("paddle.crop(x, [1, 2, -1], [1, 0, 2]), paddle.crop(x, s, s - 1), paddle.crop(x, [2, s[:1], 2])",
        x=f32(2, 3, 4), s=make_sizes(1, 2, 2)),
    Raw("crop", {"X": f32(3, 5), "Y": f32(2, 2)}, offsets=[1, 2]),
    Api("paddle.crop(x, [2, 2], s)", x=f32(3, 3), s=make_sizes(0, 2), refused="crop bound"),
])  # fmt: skip

# Neither Paddle version runs these ops from a saved program. Each is (type, slots, attributes, equivalent source).
EQUIVALENTS = [
    ("squeeze", {"X": "x"}, {"axes": [1]}, "x.squeeze(1)"),
    ("unsqueeze", {"X": "x"}, {"axes": [1, -1]}, "x.unsqueeze([1, -1])"),
    ("flatten", {"X": "x"}, {"axis": 3}, "x.reshape([-1, 4])"),
    ("memcpy_h2d", {"X": "x"}, {"dst_place_type": 1}, "x + 0"),
    ("depend", {"X": "x", "Dep": "y"}, {}, "x * 1"),
    ("view_shape", {"input": "x"}, {"dims": [3, -1]}, "x.reshape([3, -1])"),
    ("view_dtype", {"input": "p"}, {"dtype": 3}, "p[::2].astype('int64') + p[1::2].astype('int64') * 2**32"),
    ("as_strided", {"input": "x"}, {"dims": [2, 3], "stride": [12, 4], "offset": 4}, "x[:, 0, :, 1]"),
    ("tensor_unfold", {"input": "x"}, {"axis": 2, "size": 2, "step": 1},
     "paddle.stack([x[:, :, :2], x[:, :, 1:]], -1)"),
    ("expand_as", {"X": "x", "target_tensor": "y"}, {}, "x.tile([2, 3, 1, 2])"),
    ("pad_constant_like", {"X": "y", "Y": "x"}, {"pad_value": 3.0}, "F.pad(x, [0, 2, 0, 2, 0, 0, 0, 4], value=3.0)"),
    ("pad2d", {"X": "x"}, {"paddings": [2, 1, 0, 3], "pad_value": 0.5}, "F.pad(x, [0, 3, 2, 1], value=0.5)"),
    ("pad2d", {"X": "x"}, {"paddings": [2, 1, 0, 3], "mode": "reflect"}, "F.pad(x, [0, 3, 2, 1], 'reflect')"),
    ("pad2d", {"X": "x", "Paddings": "p"}, {"paddings": [0] * 4, "mode": "edge", "data_format": "NHWC"},
     "F.pad(x, [2, 3, 1, 0], 'replicate', data_format='NHWC')"),
]  # fmt: skip


@pytest.mark.parametrize("engine", ["onednn", "onnxruntime"])
def test_ops_that_paddle_cannot_run_match_their_equivalents(engine, tmp_path):
    expressions = "".join(f"{equivalent}, " for *_, equivalent in EQUIVALENTS)
    case = Api(f"{expressions} y + 0, p + 0", x=f32(2, 1, 3, 4), y=f32(4, 3, 3, 8), p=make_sizes(1, 0, 2, 3))
    for shape_mode, (model_directory, feeds, expected) in case.export("legacy").items():
        program = read_program(model_directory)
        block = program.blocks[0]
        fetches = [op for op in block.ops if op.type == "fetch"]
        block.ops[-len(fetches) : -len(fetches)] = [
            Op(
                op_type,
                {slot: [name] for slot, name in slots.items()},
                {"out" if "input" in slots else "Out": fetch.inputs["X"]},
                attrs,
            )
            for (op_type, slots, attrs, _), fetch in zip(EQUIVALENTS, fetches, strict=False)
        ]
        write_program(program, tmp_path / shape_mode)
        model = oarlock.load(tmp_path / shape_mode, engine=engine, warm_up=False)
        assert_same_answers(in_order(model.run(feeds)), expected)


def test_shape_arithmetic_is_exact_on_onednn():
    case = Api("paddle.split(x, 7), x.roll(-82), x.roll(41, 0)", x=f32(14))
    model_directory, _, _ = case.export("pir")["dynamic"]
    model = oarlock.load(model_directory, engine="onednn", warm_up=False)
    for size in range(7, 700, 7):
        x = np.arange(size, dtype="float32")
        assert_same_answers(in_order(model.run({"x": x})), [*np.split(x, 7), np.roll(x, -82), np.roll(x, 41)])
