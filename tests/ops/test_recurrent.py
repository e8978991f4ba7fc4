"""Recurrent layers, dense and over a LoD."""

import numpy as np
import pytest

from oarlock import LoDTensor
from tests.oracle import Api, Raw, against_paddle, f32, f64, layer, lod, weight
from tests.support.answers import assert_same_answers
from tests.support.programs import run_op

BALANCED_LOD = [[0, 2, 3, 7]]
LOD_WITH_EMPTY = [[0, 2, 2, 7]]
SKEWED_LOD = [[*range(60), 120]]  # padding would take thirty times the rows
GRU_SCRATCH = ["BatchGate", "BatchResetHiddenPrev", "BatchHidden"]
LSTM_SCRATCH = ["BatchGate", "BatchCellPreAct"]
FUSED_LSTM_SCRATCH = ["XX", "BatchedInput", "BatchedHidden", "BatchedCell", "ReorderedH0", "ReorderedC0", "CheckedCell"]


def make_weight(*shape, make_input=f32):
    return weight(make_input(*shape, low=-0.5, high=0.5))


def make_gru_case(offsets, has_state=False, make_input=f32, **attrs):
    inputs = {
        "Input": lod(make_input(offsets[0][-1], 12), offsets),
        "Weight": make_weight(4, 12, make_input=make_input),
    }
    inputs |= {"Bias": make_weight(1, 12, make_input=make_input)} | (
        {"H0": make_input(len(offsets[0]) - 1, 4, fixed=[1])} if has_state else {}
    )
    name = f"gru {len(offsets[0])} offsets {make_input.args[0]} {has_state=} {attrs}"
    return Raw("gru", inputs, ["Hidden"], unfetched=GRU_SCRATCH, id=name, **attrs)


def make_lstm_case(offsets, has_state=False, make_input=f32, use_peepholes=True, **attrs):
    inputs = {
        "Input": lod(make_input(offsets[0][-1], 16), offsets),
        "Weight": make_weight(4, 16, make_input=make_input),
    }
    inputs["Bias"] = make_weight(1, 28 if use_peepholes else 16, make_input=make_input)
    inputs |= {slot: make_input(len(offsets[0]) - 1, 4, fixed=[1]) for slot in ("H0", "C0") if has_state}
    name = f"lstm {len(offsets[0])} offsets {make_input.args[0]} {has_state=} {use_peepholes=} {attrs}"
    return Raw(
        "lstm", inputs, ["Hidden", "Cell"], unfetched=LSTM_SCRATCH, id=name, use_peepholes=use_peepholes, **attrs
    )


X = f32(3, 5, 4, fixed=[2])
LENGTHS = np.array([5, 0, 3])

test_recurrent = against_paddle(
    [
        Api(
            "a(x), b(x, (h, c), n)",
            a=layer("nn.LSTM(4, 6, 2, 'bidirect')"),
            b=layer("nn.LSTM(4, 6)"),
            x=X,
            h=f32(1, 3, 6, fixed=[0, 2]),
            c=f32(1, 3, 6, fixed=[0, 2]),
            n=LENGTHS,
        ),
        Api(
            "a(x, None, n), b(x)",
            a=layer("nn.GRU(4, 6, 2, 'bidirect', dropout=0.5)"),
            b=layer("nn.GRU(4, 6, time_major=True)"),
            x=X,
            n=LENGTHS,
        ),
        Api(
            "a(x), b(x, None, n)",
            a=layer("nn.SimpleRNN(4, 6, 2, 'bidirect')"),
            b=layer("nn.SimpleRNN(4, 6, activation='relu')"),
            x=X,
            n=LENGTHS,
        ),
        Api("a(x, None, n)", a=layer("nn.GRU(4, 6)"), x=X, n=np.array([5, 6, 1]), refused="length 6", only="legacy"),
        make_gru_case(BALANCED_LOD),
        make_gru_case(LOD_WITH_EMPTY, has_state=True, is_reverse=True, origin_mode=True, activation="relu"),
        make_gru_case(SKEWED_LOD, has_state=True, is_reverse=True, activation="identity"),
        make_gru_case(BALANCED_LOD, has_state=True, is_reverse=True, gate_activation="tanh"),
        make_gru_case(SKEWED_LOD, make_input=f64),
        make_lstm_case(BALANCED_LOD),
        make_lstm_case(SKEWED_LOD, has_state=True, is_reverse=True),
        make_lstm_case(LOD_WITH_EMPTY, use_peepholes=False, cell_activation="identity", candidate_activation="relu"),
        make_lstm_case(BALANCED_LOD, has_state=True, make_input=f64, is_reverse=True),
        Raw(
            "gru",
            {"Input": lod(f32(7, 12), BALANCED_LOD), "Weight": make_weight(4, 12), "H0": f32(2, 4, fixed=[1])},
            ["Hidden"],
            unfetched=GRU_SCRATCH,
            refused="gru",
            id="gru with too few initial states",
        ),
        Raw(
            "fusion_gru",
            {"X": lod(f32(7, 5), BALANCED_LOD), "WeightX": make_weight(5, 12), "WeightH": make_weight(4, 12)},
            ["Hidden"],
            unfetched=["ReorderedH0", "XX", "BatchedInput", "BatchedOut"],
            is_reverse=True,
        ),
        Raw(
            "fusion_lstm",
            {
                "X": lod(f32(7, 5), BALANCED_LOD),
                "WeightX": make_weight(5, 16),
                "WeightH": make_weight(4, 16),
                "Bias": make_weight(1, 28),
            },
            ["Hidden", "Cell"],
            unfetched=FUSED_LSTM_SCRATCH,
        ),
        *(
            Raw(
                "gru_unit",
                {
                    "Input": f32(3, 12),
                    "HiddenPrev": f32(3, 4),
                    "Weight": make_weight(4, 12),
                    "Bias": make_weight(1, 12),
                },
                ["Gate", "ResetHiddenPrev", "Hidden"],
                **attrs,
            )
            for attrs in ({}, {"origin_mode": True, "activation": 3, "gate_activation": 2})
        ),
    ]
)

# Neither Paddle version runs the ops below, so each is compared with an op that is tested against Paddle above.


def make_random_array(*shape):
    return np.random.default_rng(shape).uniform(-0.5, 0.5, shape).astype(np.float32)


def test_multi_gru_matches_bidirectional_fusion_gru():
    x = LoDTensor(make_random_array(7, 5), BALANCED_LOD)
    parameters = {
        "WeightX": [
            make_random_array(5, 12),
            -make_random_array(5, 12),
            make_random_array(8, 12),
            -make_random_array(8, 12),
        ],
        "WeightH": [make_random_array(4, 12) * gain for gain in (1, 2, -1, -2)],
        "Bias": [make_random_array(1, 12) * gain for gain in (1, 2, -1, -2)],
    }
    expected = x
    for first in (0, 2):
        inputs = [
            {"X": expected} | {slot: arrays[first + direction] for slot, arrays in parameters.items()}
            for direction in (0, 1)
        ]
        outputs = [
            run_op("fusion_gru", inputs[direction], ["Hidden"], is_reverse=bool(direction))[0] for direction in (0, 1)
        ]
        expected = LoDTensor(np.hstack(outputs), BALANCED_LOD)
    assert_same_answers(run_op("multi_gru", {"X": x} | parameters, ["Hidden"], layers=2), [expected])


@pytest.mark.parametrize("is_reverse", [False, True])
def test_lstmp_matches_lstm_with_folded_projection(is_reverse):
    common_inputs = {"Input": LoDTensor(make_random_array(7, 16), BALANCED_LOD), "Bias": make_random_array(1, 28)}
    recurrent, projection = make_random_array(3, 16), make_random_array(4, 3)
    hidden, cell = run_op(
        "lstm", common_inputs | {"Weight": projection @ recurrent}, ["Hidden", "Cell"], is_reverse=is_reverse
    )
    inputs = common_inputs | {"Weight": recurrent, "ProjWeight": projection}
    actual = run_op("lstmp", inputs, ["Projection", "Cell"], is_reverse=is_reverse, proj_activation="identity")
    assert_same_answers(actual, [LoDTensor(hidden.data @ projection, BALANCED_LOD), cell])


def test_lstm_unit_matches_one_lstm_step():
    x, cell, zeros = make_random_array(3, 16), make_random_array(3, 4), np.zeros((4, 16), np.float32)
    input_gate, forget_gate, output_gate, candidate = np.split(x, 4, 1)
    gates = LoDTensor(np.hstack([candidate, input_gate, forget_gate + 0.5, output_gate]), [[0, 1, 2, 3]])
    inputs = {"Input": gates, "Weight": zeros, "Bias": zeros[:1], "H0": cell, "C0": cell}
    expected = run_op("lstm", inputs, ["Cell", "Hidden"], use_peepholes=False)
    actual = run_op("lstm_unit", {"X": x, "C_prev": cell}, ["C", "H"], forget_bias=0.5)
    assert_same_answers(actual, [output.data for output in expected])
