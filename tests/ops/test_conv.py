"""Convolutions, standard and transposed."""

import numpy as np

from tests.oracle import Api, Raw, against_paddle, f32, f64, layer, weight

IMAGE, NHWC_IMAGE = f32(2, 4, 9, 8, fixed=[1]), f32(2, 9, 8, 4, fixed=[3])
FILTER = weight(f32(4, 4, 3, 2))

test_conv = against_paddle(
    [
        Api(
            """
            pads = [0, [1, 2], [0, 1, 2, 3], 'SAME', 'VALID']
            ([F.conv2d(x, w, stride=s, padding=p) for p in pads for s in (1, [2, 1])],
             [F.conv2d(x, w, stride=s, padding='SAME') for s in (2, 5)],
             [F.conv2d(x, w, dilation=2, padding=p) for p in (1, 'SAME')],
             F.conv2d(x, grouped, b, groups=2), F.conv2d(x, depthwise, b, groups=4, padding=1),
             F.conv2d(last, w, b, padding='SAME', stride=2, data_format='NHWC'),
             F.conv2d(last, depthwise, groups=4, data_format='NHWC'))
            """,
            id="conv2d",
            x=IMAGE,
            last=NHWC_IMAGE,
            w=FILTER,
            grouped=weight(f32(4, 2, 1, 3)),
            depthwise=weight(f32(4, 1, 3, 3)),
            b=weight(f32(4)),
        ),
        Api(
            """
            (F.conv1d(line, w1, stride=2, padding='SAME'), F.conv1d(line, w1, padding=[1, 2], dilation=2),
             F.conv1d(line.transpose([0, 2, 1]), w1, data_format='NLC'),
             F.conv1d_transpose(line, -w1, stride=2, padding=1, output_padding=1),
             F.conv3d(x, w, padding=[1, 0, 2], stride=[1, 2, 1]), F.conv3d(x, w, padding='SAME', stride=2),
             F.conv3d(x.transpose([0, 2, 3, 4, 1]), w, padding=[0, 1, 1, 0, 2, 1], data_format='NDHWC'),
             F.conv3d_transpose(x, back, stride=2, padding=1),
             F.conv3d_transpose(x, back, stride=2, output_size=[8, 12, 11]),
             F.conv3d_transpose(x.transpose([0, 2, 3, 4, 1]), back, data_format='NDHWC'))
            """,
            id="one and three dimensions",
            line=f32(2, 3, 9, fixed=[1]),
            w1=weight(f32(3, 3, 3)),
            x=f32(1, 2, 4, 5, 5, fixed=[1]),
            w=weight(f32(2, 2, 2, 3, 3)),
            back=weight(f32(2, 3, 2, 3, 3)),
        ),
        Api(
            """
            ([F.conv2d_transpose(x, w, stride=2, padding=p) for p in (0, [1, 0], [0, 1, 2, 1], 'SAME', 'VALID')],
             F.conv2d_transpose(x, w, b, stride=[3, 2], padding=1, output_padding=[2, 1], dilation=2),
             F.conv2d_transpose(x, w, b, stride=2, padding=1, output_size=[18, 14]),
             F.conv2d_transpose(x, grouped, b, groups=2, stride=2), F.conv2d_transpose(x, depthwise, groups=4),
             F.conv2d_transpose(last, w, b, stride=2, data_format='NHWC'))
            """,
            id="conv2d_transpose",
            x=IMAGE,
            last=NHWC_IMAGE,
            w=FILTER,
            grouped=weight(f32(4, 2, 1, 3)),
            depthwise=weight(f32(4, 1, 3, 3)),
            b=weight(f32(4)),
        ),
        Api(
            "F.conv2d_transpose(x, w, stride=2, output_size=size)",
            x=IMAGE,
            w=FILTER,
            size=np.array([20, 17], "int32"),
            only="pir",
        ),
        Api("F.conv2d_transpose(F.conv2d(x, w), w)", id="shared filter", x=IMAGE, w=FILTER),
        Api("F.conv2d(x, w, padding=1), F.conv2d_transpose(x, w)", id="filter as a feed", x=IMAGE, w=f32(4, 4, 3, 2)),
        Api(
            "F.conv2d(x, w, b, [2, 1], 1, [1, 2], 2)", x=f64(2, 4, 7, 6, fixed=[1]), w=weight(f64(6, 2, 3, 2)), b=f64(6)
        ),
        Api("F.conv2d_transpose(x, w)", x=f64(1, 2, 3, 3), w=weight(f64(2, 2, 2, 2)), refused="float64", only="legacy"),
        Api("conv(x)", conv=layer("nn.Conv2D(4, 2, 3, padding=1, padding_mode='reflect')"), x=IMAGE, only="pir"),
        Raw(
            "conv2d", {"Input": IMAGE, "Filter": FILTER}, ["Output"], data_format="AnyLayout", fuse_brelu_threshold=6.0
        ),
    ]
)
