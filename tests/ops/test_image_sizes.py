"""Compares one dynamic-shape export with Paddle at many sizes, since window and sample positions depend on the size."""

import numpy as np
import pytest

import oarlock
from tests.oracle import PADDLES, Api, against_paddle, f32, weight
from tests.oracle.cases import ENGINES
from tests.support.answers import assert_same_answers, in_order
from tests.support.models import noise

SIZES = [(2, 3), (3, 2), (4, 4), *np.random.default_rng(0).integers(5, 100, (5, 2)).tolist()]
SOURCES = {
    "windows": """
        (F.max_pool2d(x, 3, 2), F.max_pool2d(x, 3, 2, 1, ceil_mode=True), F.avg_pool2d(x, 2, ceil_mode=True),
         F.avg_pool2d(x, 3, 2, 1, True, False), F.avg_pool2d(x, 3, 2, 'SAME'), F.max_pool2d(x, 2, 1, 'SAME'),
         F.adaptive_avg_pool2d(x, [3, 7]), F.adaptive_max_pool2d(x, [6, 2], True),
         [F.conv2d(x, w, stride=s, padding='SAME')
          for s in (2, 4)], F.conv2d_transpose(x, -w, stride=2, padding='SAME'),
         x * (paddle.shape(x)[2] - paddle.shape(x)[3]).astype('float32').abs())
    """,
    "pixels": """
        targets = [dict(size=[46, 21]), dict(size=paddle.shape(x)[2:] * 3 - 1), dict(scale_factor=[3, 7]),
                   dict(scale_factor=0.5), dict(scale_factor=1.3)]
        modes = [dict(), dict(mode='bilinear'), dict(mode='bilinear', align_mode=1), dict(mode='bicubic'),
                 dict(mode='bilinear', align_corners=True)]
        [F.interpolate(x, **t, **m) for t in targets for m in modes], F.conv2d(x, w, padding=1)
    """,
}


@pytest.mark.parametrize("program_format", ["legacy", pytest.param("pir", marks=pytest.mark.slow)])
@pytest.mark.parametrize("source_name", SOURCES)
def test_dynamic_export_matches_paddle_at_every_size(source_name, program_format):
    case = Api(SOURCES[source_name], x=f32(1, 2, 8, 8, fixed=[0, 1]), w=weight(f32(2, 2, 3, 3)))
    model_directory = case.export(program_format)["dynamic"][0]
    models = [oarlock.load(model_directory, engine=engine, threads=1, warm_up=False) for engine in ENGINES]
    for size in SIZES:
        feeds = {"x": noise((1, 2, *size))}
        expected = in_order(PADDLES[program_format].infer(model_directory, feeds))
        for model in models:
            assert_same_answers(in_order(model.run(feeds)), expected)


test_empty_batch = against_paddle(
    [
        Api(
            """
            (F.conv2d(x, w), F.conv2d_transpose(x, w), F.max_pool2d(x, 2), F.avg_pool2d(x, 3, 2, 1),
             F.adaptive_avg_pool2d(x, 1), F.adaptive_avg_pool2d(x, 3), F.batch_norm(x, v, v * v, v, v),
             F.layer_norm(x, 4, v, v), F.group_norm(x, 2, 1e-5, v, v), F.interpolate(x, scale_factor=2),
             F.interpolate(x, [5, 7], mode='bilinear'), F.pixel_shuffle(x, 2), F.linear(x, w[:, :, 0, 0], v))
            """,
            id="input of a detection head without proposals",
            x=f32(0, 4, 4, 4, fixed=[1, 2, 3]),
            w=weight(f32(4, 4, 2, 2)),
            v=weight(f32(4)),
            only="pir",
        )
    ]
)
