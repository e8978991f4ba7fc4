"""Normalisation, and dropout."""

import numpy as np

from tests.oracle import Api, Raw, against_paddle, f32, f64, layer, weight

IMAGE = f32(2, 4, 3, 4, fixed=[1, 3])
VECTOR, POSITIVE = weight(f32(4)), weight(f32(4, low=0.5))
STATISTICS = {"m": VECTOR, "v": POSITIVE, "w": VECTOR, "b": VECTOR}
SUMS = {"BatchSize": POSITIVE, "BatchSum": VECTOR, "BatchSquareSum": POSITIVE}
WITH_ZERO_SHOW_COUNTS = f32(5, 4, fixed=[1], then=lambda x: np.where(x > 0, x, 0))

test_norm = against_paddle(
    [
        Api(
            """
            (F.batch_norm(x, m, v, w, b, epsilon=0.001), F.batch_norm(x, m, v, w, b, data_format='NHWC'),
             F.batch_norm(x[:, :, 0, 0], m, v, w, b, data_format='NC'),
             F.batch_norm(x[:, :, 0], m, v, w, b, data_format='NCL'),
             F.batch_norm(x[:, :, 0], m, v, w, b, data_format='NLC'),
             F.batch_norm(x.unsqueeze(2), m, v, w, b, data_format='NCDHW'))
            """,
            id="batch_norm",
            x=IMAGE,
            **STATISTICS,
        ),
        Api(
            "own(x), bare(x)",
            own=layer("nn.BatchNorm2D(4, use_global_stats=False)"),
            bare=layer("nn.BatchNorm2D(4, weight_attr=False, bias_attr=False)"),
            x=IMAGE,
            only="pir",
        ),
        Api(
            """
            (F.layer_norm(x, 4, w, b), F.layer_norm(x, 4), F.layer_norm(x, 4, w, epsilon=0.001),
             F.layer_norm(x, 4, bias=b),
             F.layer_norm(x, [3, 4], wide, wide))
            """,
            id="layer_norm",
            x=f32(2, 3, 4, fixed=[1, 2]),
            w=VECTOR,
            b=VECTOR,
            wide=weight(f32(12)),
        ),
        Api(
            "group(x), last(x), bare(x), group(x[:, :, 0]), instance(x), plain(x), F.instance_norm(x[:, :, 0])",
            id="group_norm and instance_norm",
            group=layer("nn.GroupNorm(2, 4)"),
            last=layer("nn.GroupNorm(2, 4, 0.1, data_format='NHWC')"),
            bare=layer("nn.GroupNorm(1, 4, weight_attr=False, bias_attr=False)"),
            instance=layer("nn.InstanceNorm2D(4)"),
            plain=layer("nn.InstanceNorm2D(4, weight_attr=False, bias_attr=False)"),
            x=IMAGE,
        ),
        Api(
            "F.batch_norm(x, w, w * w, w, w), F.layer_norm(x, 4, w, w), F.instance_norm(x, weight=w, bias=w)",
            x=f64(2, 4, 3, 4, fixed=[1, 3]),
            w=weight(f64(4)),
        ),
        Api("F.local_response_norm(x, 3), F.normalize(x)", x=f32(2, 4, 3, 4, fixed=True)),
        Api(
            "norm(x)", norm=layer("nn.SpectralNorm([2, 4, 3, 4], dim=1, power_iters=2)"), x=f32(2, 4, 3, 4, fixed=True)
        ),
        Api("F.dropout(x, 0.3, training=False, mode='downscale_in_infer'), F.dropout(x, training=False) + 1", x=IMAGE),
        Api(
            """
            ([op('lrn', {'X': x}, ['Out'], ['MidOut'], n=3, alpha=0.1, data_format=f) for f in ('AnyLayout', 'NHWC')],
             [op('affine_channel', {'X': x, 'Scale': w, 'Bias': b}, data_layout=f)
              for f in ('NCHW', 'NHWC', 'AnyLayout')])
            """,
            id="lrn and affine_channel",
            x=IMAGE,
            w=VECTOR,
            b=VECTOR,
            only="legacy",
        ),
        Api(
            "x.mean(2, keepdim=True) * w.unsqueeze(1), F.relu(x.sum(-1)) + w, x.max(0, keepdim=True) * w[:, None]",
            id="statistics of a line, scaled by channel",
            x=f32(3, 4, 5, fixed=[1]),
            w=VECTOR,
        ),
        Raw("dropout_nd", {"X": IMAGE}, unfetched=["Mask"], is_test=True, dropout_prob=0.2),
        Raw("data_norm", {"X": WITH_ZERO_SHOW_COUNTS, **SUMS}, ["Y"], unfetched=["Means", "Scales"]),
        Raw("data_norm", {"X": WITH_ZERO_SHOW_COUNTS, **SUMS}, ["Y"], unfetched=["Means", "Scales"], slot_dim=2),
        Raw(
            "data_norm",
            {"X": WITH_ZERO_SHOW_COUNTS, "scale_w": VECTOR, "bias": VECTOR, **SUMS},
            ["Y"],
            unfetched=["Means", "Scales"],
            enable_scale_and_shift=True,
            slot_dim=2,
        ),
    ]
)
