"""PaddleSlim's quantisation ops. Half of the input values are rounding ties, which exposes a wrong rounding mode."""

import numpy as np

from tests.oracle import Api, Raw, against_paddle, f32, i8, weight

HALF_INTEGERS = f32(3, 4, 5, low=-140, high=140, then=lambda x: np.round(x * 2) / 2, fixed=[0, 1])
UNIT_STEP_SCALE = weight(np.array([127], "float32"))


def assert_same_levels(actual_outputs, expected_outputs):
    for actual, expected in zip(actual_outputs, expected_outputs, strict=True):
        np.testing.assert_allclose(actual, expected, rtol=1e-6, strict=True)


test_quantise = against_paddle(
    [
        Api(
            """
            ([op(f'fake_{name}abs_max', {'X': x}, ['Out', 'OutScale'], round_type=r, bit_length=bits)
              for name in ('quantize_', 'quantize_dequantize_') for r, bits in [(0, 8), (1, 4)]],
             [op('fake_channel_wise_quantize_dequantize_abs_max', {'X': x}, ['Out', 'OutScale'],
                 quant_axis=axis, round_type=axis)
              for axis in (0, 1)])
            """,
            id="abs max",
            x=f32(3, 4, 5, then=lambda x: x * [[[0]], [[1]], [[9]]]),
            only="legacy",
            check=assert_same_levels,
        ),
        Api(
            """
            ([op(f'fake_quantize_{name}_abs_max', {'X': x, 'InScale': s}, ['Out'], ['OutScale'],
                 is_test=True, round_type=r)
              for name in ('range', 'moving_average', 'dequantize_moving_average') for r in (0, 1)],
             op('moving_average_abs_max_scale', {'X': x}, ['Out'], ['OutScale'], is_test=True))
            """,
            id="calibrated range",
            x=HALF_INTEGERS,
            s=UNIT_STEP_SCALE,
            only="legacy",
            check=assert_same_levels,
        ),
        Api(
            """
            name = 'fake_channel_wise_dequantize_max_abs'
            (op('fake_dequantize_max_abs', {'X': x, 'Scale': one}, max_range=127.0),
             op(name, {'X': x, 'Scales': [rows]}), op(name, {'X': x, 'Scales': [columns]}, quant_axis=1),
             op(name, {'X': x, 'Scales': [columns, one]}, quant_bits=[8, 4]))
            """,
            id="dequantise",
            x=HALF_INTEGERS,
            one=weight(f32(1)),
            rows=weight(f32(3)),
            columns=weight(f32(4)),
            only="legacy",
            check=assert_same_levels,
        ),
        Api(
            """
            [op(name, {'X': x, 'Scale': s, 'ZeroPoint': s}, ['Y'], is_test=True, **options)
             for name in ('quantize_linear', 'dequantize_linear') for s, options in [
                (one, dict(quant_axis=-1)), (one, dict(quant_axis=-1, round_type=1)), (rows, dict(bit_length=6)),
                (columns, dict(quant_axis=1, round_type=1)), (one, dict(quant_axis=-1, only_observer=True))]]
            """,
            id="linear",
            x=HALF_INTEGERS,
            one=UNIT_STEP_SCALE,
            rows=weight(f32(3, low=50, high=150)),
            columns=weight(f32(4, low=50, high=150)),
            only="legacy",
            check=assert_same_levels,
        ),
        Raw(
            "dequantize_linear",
            {"X": weight(i8(3, 4, low=-128, high=128)), "Scale": f32(3), "ZeroPoint": f32(3)},
            ["Y"],
        ),
        Raw("fake_channel_wise_quantize_abs_max", {"X": f32(3, 4, 5)}, ["Out", "OutScale"], quant_axis=1),
        Raw("dequantize_abs_max", {"X": i8(3, 4, low=-128, high=128), "Scale": f32(1)}, max_range=127.0),
        Raw("dequantize_log", {"X": i8(6, 4, low=-128, high=128), "Dict": weight(f32(128))}),
    ]
)
