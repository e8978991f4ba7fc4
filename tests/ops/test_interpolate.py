"""Interpolation, grid sampling, and the ops that rearrange an image."""

import itertools

import numpy as np
import pytest

from oarlock.engines import get_engine
from oarlock.ops import Builder, TensorType
from oarlock.ops.families.interpolate import lower_interpolate
from oarlock.ops.lowering.export import needed_nodes
from oarlock.ops.lowering.signature import make_signature
from oarlock.program import Op
from tests.oracle import Api, Raw, against_paddle, f32, f64, u8

IMAGE, VOLUME, LINE = f32(2, 3, 6, 14, fixed=[1]), f32(1, 2, 3, 4, 5, fixed=[1]), f32(2, 3, 7, fixed=[1])
TARGETS = """[dict(size=[11, 46]), dict(size=[12, 28]), dict(size=[1, 5]), dict(scale_factor=2),
    dict(scale_factor=[3, 0.5]),
    dict(scale_factor=0.25), dict(scale_factor=[1.7, 0.6]), dict(scale_factor=1.05)]"""
SIZE = np.array([9, 5], "int32")
INTERP_V1_CALL = "op(f'{m}_interp', {'X': x}, interp_method=m, align_corners=c, align_mode=a, **t)"

test_interpolate = against_paddle(
    [
        *(
            Api(f"[F.interpolate(x, {options}, **t) for t in {TARGETS}]", id=options, x=IMAGE)
            for options in (
                "mode='nearest'",
                "mode='bilinear'",
                "mode='bilinear', align_mode=1",
                "mode='bilinear', align_corners=True",
                "mode='bicubic'",
                "mode='bicubic', align_corners=True",
            )
        ),
        Api(
            """
            options = [dict(), dict(align_mode=1), dict(align_corners=True)]
            ([F.interpolate(x, mode=m, data_format=f, **o, **t) for x, m, f, size in
              [(line, 'linear', 'NCW', [10]), (v, 'trilinear', 'NCDHW', [5, 3, 8])]
              for o in options for t in (dict(size=size), dict(scale_factor=2))],
             F.interpolate(v, scale_factor=2, data_format='NCDHW'), F.interpolate(v, [4, 7, 2], data_format='NCDHW'),
             F.interpolate(v, [4, 7, 2], mode='trilinear', data_format='NDHWC'),
             F.interpolate(line, [5], mode='linear', data_format='NWC'),
             F.interpolate(v[0], scale_factor=2, data_format='NHWC'), F.interpolate(v[0], [3, 2], mode='area'))
            """,
            id="ranks and layouts",
            line=f32(2, 3, 7),
            v=f32(1, 2, 3, 4, 5),
        ),
        Api(
            """
            targets = [dict(size=size), dict(size=[paddle.shape(x)[3], 4]), dict(scale_factor=scale)]
            [F.interpolate(x, mode=m, **t) for m in ('nearest', 'bilinear', 'bicubic') for t in targets]
            """,
            id="sizes and scales as tensors",
            x=IMAGE,
            size=SIZE,
            scale=np.array([1.5, 0.7], "float32"),
        ),
        Api("F.interpolate(x, scale_factor=[0.29, 0.7], mode='bilinear')", x=f32(1, 1, 100, 10)),
        Api("[F.interpolate(x, [7, 4], mode=m) for m in ('nearest', 'bilinear', 'bicubic')]", x=f64(1, 2, 4, 5)),
        Api(
            "[F.interpolate(x, s, mode=m, antialias=True) for m in ('bilinear', 'bicubic') for s in ([4, 5], [9, 9])]",
            x=IMAGE,
            only="pir",
        ),
        Api(
            f"""
            targets = [dict(scale=2.0), dict(scale=3.0), dict(scale=1.7), dict(out_d=4, out_h=7, out_w=9)]
            [{INTERP_V1_CALL} for t in targets for c, a in [(True, 1), (False, 0)]
             for m, x in [('nearest', image), ('bilinear', image), ('bicubic', image),
                          ('linear', line), ('trilinear', v)]]
            """,
            id="v1",
            image=IMAGE,
            v=VOLUME,
            line=LINE,
            only="legacy",
        ),
        Raw("bilinear_interp", {"X": IMAGE, "OutSize": SIZE}, out_h=3, out_w=3, align_corners=False),
        Raw("nearest_interp_v2", {"X": IMAGE, "OutSize": SIZE}, interp_method="nearest", align_corners=True),
        Raw("nearest_interp_v2", {"X": u8(1, 2, 3, 4)}, interp_method="nearest", scale=[2.0, 3.0]),
    ]
)

PADDING_MODES = ("zeros", "border", "reflection")
PIXEL_BOUNDARY_GRID = f32(2, 5, 6, 2, fixed=[3], then=lambda x: np.round(x * 4) / 4)

test_warp = against_paddle(
    [
        *(
            Api(
                f"[F.grid_sample(x, grid, '{mode}', p, c) for p in {PADDING_MODES} for c in (True, False)]",
                x=f32(2, 3, 5, 8),
                grid=grid,
            )
            for mode, grid in [("bilinear", f32(2, 5, 6, 2, fixed=[3])), ("nearest", PIXEL_BOUNDARY_GRID)]
        ),
        Api(
            "F.grid_sample(x, grid), F.grid_sample(x, grid, 'nearest', 'border', False)",
            x=VOLUME,
            grid=f32(1, 2, 3, 4, 3, low=-1.2, high=1.2, fixed=[4]),
        ),
        Api(
            """
            ([F.affine_grid(flat, s, c) for s in ([2, 3, 4, 5], shape) for c in (True, False)],
             F.affine_grid(solid, [2, 1, 2, 3, 4]))
            """,
            id="affine_grid",
            flat=f32(2, 2, 3, fixed=[1, 2]),
            solid=f32(2, 3, 4, fixed=[1, 2]),
            shape=np.array([2, 1, 3, 6], "int32"),
        ),
    ]
)

test_rearrange = against_paddle(
    [
        Api(
            """
            [(F.pixel_shuffle(x, 2, f), F.pixel_unshuffle(x, 2, f), F.channel_shuffle(x, 4, f),
              F.temporal_shift(x, 3, 0.2, data_format=f)) for f in ('NCHW', 'NHWC')]
            """,
            id="shuffles",
            x=f32(6, 8, 4, 12),
        ),
        Api(
            """
            ([F.fold(F.unfold(x, *w), [6, 14], *w) for w in [(3, 1, 0, 1), ([2, 3], 2, 1, [1, 2])]],
             F.unfold(x, 3), F.unfold(x, [2, 3], [2, 1], [1, 0, 2, 1], [1, 2]))
            """,
            id="fold and unfold",
            x=IMAGE,
        ),
        Raw("shuffle_channel", {"X": f32(2, 6, 2, 3)}, group=3),
    ]
)


@pytest.mark.parametrize(
    ("method", "options"),
    [
        *itertools.product(["nearest", "bilinear", "bicubic"], [{"scale": [2.0, 2.0]}, {"scale": [8.0, 8.0]}]),
        ("bilinear", {"out_h": 20, "out_w": 30}),
        ("bilinear", {"scale": [0.5, 0.5]}),
    ],
)
@pytest.mark.parametrize("align_corners", [False, True])
def test_common_interpolations_lower_to_single_resize(method, options, align_corners):
    g = Builder()
    g.op = Op(f"{method}_interp_v2")
    x = g.input("x", TensorType.of("float32", [None, 3, None, None]))
    y = lower_interpolate(g, x, align_corners=align_corners, align_mode=0, **options)
    image_node_types = [node.op_type for node in needed_nodes(g, [y]) if node.outputs[0].rank == 4]
    assert image_node_types == ["Resize"]
    assert get_engine("onednn").supports_graph(make_signature(g, [y]))
