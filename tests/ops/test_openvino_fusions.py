"""Ops that OpenVINO computes correctly in isolation, but fuses incorrectly with adjacent ops."""

import numpy as np
import pytest

import oarlock
from tests.oracle import PADDLES, Api, f32, weight
from tests.support.answers import assert_same_answers, in_order

IMAGE = f32(2, 4, 5, 6, low=0.5, fixed=[1])
CUBE = f32(4, 4, 4, fixed=[1, 2])

CASES = [
    Api("paddle.rsqrt(x.square().mean([2, 3], keepdim=True) + 0.1)", x=IMAGE),
    Api("paddle.reciprocal(F.conv2d(x, w))", x=IMAGE, w=weight(f32(3, 4, 1, 1, low=0.5))),
    Api("c / F.relu(x @ w)", x=f32(2, 4, low=0.5, fixed=[1]), w=weight(f32(4, 3, low=0.5)), c=weight(f32(3))),
    Api("paddle.shape(x)[1].astype('float32') / x.sum(1)", x=f32(2, 4, low=0.5)),
    Api("paddle.floor(c / (x > 0).astype('float32').sum(1))", x=f32(2, 41, low=1), c=weight([123.0])),
    Api(
        "F.conv3d(x.transpose([0, 3, 1, 2]).reshape([-1, 2, 4, 5, 7]), w)",
        x=f32(2, 5, 7, 8, fixed=[1, 2, 3]),
        w=weight(f32(3, 2, 3, 1, 1)),
    ),
    Api("x * ((x > 0).astype('int64').sum(2, keepdim=True) // 5).astype('float32')", x=f32(12, 12, 3)),
    Api("F.relu(x) - a * F.relu(-x)", x=CUBE, a=weight(f32(4))),
    Api("F.relu(x) + a * (x - x.abs()) * 0.5", x=CUBE, a=weight(f32(4))),
    Api("x / (x.pow(2).sum(1) + 0.5).sqrt()", x=CUBE),
    Api("(x - x.mean(1, True)) / ((x - x.mean(2, True)).pow(2).mean(2, True) + 0.1).sqrt()", x=CUBE),
    Api("x.unsqueeze(3).mean(1, keepdim=True)", x=f32(4, 5, 6)),
    Api("F.conv2d(F.relu(x), w, stride=2, padding=1)", x=IMAGE, w=weight(f32(3, 4, 1, 1))),
    Api("F.conv2d(F.pad(F.relu(x), [0, 0, 0, 0, 1, 0, 1, 0]), w, stride=2)", x=IMAGE, w=weight(f32(3, 4, 1, 1))),
    Api(
        "h = paddle.where(x > 0, F.softmax(x @ y) @ z, x); (h @ w) * (h @ (w + 1))",
        x=CUBE,
        y=CUBE,
        z=CUBE,
        w=weight(f32(4, 4)),
    ),
    Api("v = F.softmax(x @ y) @ z; v @ w + v * z", x=CUBE, y=CUBE, z=CUBE, w=weight(f32(4, 4))),
    Api("F.conv2d(x.index_select(order, 1), w)", x=IMAGE, order=weight([1, 2, 3, 0]), w=weight(f32(3, 4, 1, 1))),
    Api("F.conv2d(paddle.concat([x.split(4, 1)[c] for c in (1, 2, 3, 0)], 1), w)", x=IMAGE, w=weight(f32(3, 4, 1, 1))),
]


def load_on_onednn(model_directory):
    model = oarlock.load(model_directory, engine="onednn", threads=1, warm_up=False)
    assert model.engine == "onednn"
    return model


@pytest.mark.parametrize("case", CASES, ids=lambda case: case.id)
@pytest.mark.parametrize("program_format", PADDLES)
def test_matches_paddle_with_static_and_dynamic_shapes(case, program_format):
    for model_directory, feeds, expected in case.export(program_format).values():
        assert_same_answers(in_order(load_on_onednn(model_directory).run(feeds)), expected)


@pytest.mark.parametrize("program_format", PADDLES)
def test_integer_sum_is_correct_after_batch_size_grows(program_format):
    case = Api("(x > 0).astype('int64').sum(1, keepdim=True) - 1", x=f32(3, 12, 3, fixed=[1, 2]))
    model_directory, feeds, expected = case.export(program_format)["dynamic"]
    model = load_on_onednn(model_directory)
    model.run({"x": np.asarray(feeds["x"])[:1]})
    assert_same_answers(in_order(model.run(feeds)), expected)
