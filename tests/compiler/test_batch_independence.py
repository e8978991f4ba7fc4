"""The proof that rows are independent."""

import numpy as np
import pytest

import oarlock
from tests.support.answers import assert_same_answer
from tests.support.data import shared
from tests.support.tiny_models import build

AXIS_SIZE = 4  # of every axis, the batch included, so that ops with cross-row dependencies still run
OP_SAMPLERS = [
    lambda rng: ("relu", {}),
    lambda rng: ("softmax", {"axis": int(rng.integers(-3, 3))}),
    lambda rng: ("cumsum", {"axis": int(rng.integers(3))}),
    lambda rng: ("flip", {"axis": [int(rng.integers(3))]}),
    lambda rng: ("transpose2", {"axis": rng.permutation(3).tolist()}),
    lambda rng: ("reshape2", {"shape": [[0, 4, 4], [-1, 4, 4], [4, 4, -1], [0, -1, 4]][rng.integers(4)]}),
    lambda rng: ("layer_norm", {"begin_norm_axis": int(rng.integers(1, 3))}),
    lambda rng: ("subtract_mean", {"dim": [int(rng.integers(3))], "keep_dim": bool(rng.integers(2))}),
    lambda rng: ("divide_by_size", {"axis": int(rng.integers(3))}),
    lambda rng: ("matmul_v2", {"trans_y": bool(rng.integers(2))}),
    lambda rng: ("add_weight", {"shape": [(4,), (4, 4), (1, 4, 4), (4, 1, 1)][rng.integers(4)]}),
    lambda rng: ("add_input", {}),
]


def make_random_program(rng):
    ops, weights, x = [], {}, "x"
    for step in range(rng.integers(1, 5)):
        kind, attrs = OP_SAMPLERS[rng.integers(len(OP_SAMPLERS))](rng)
        y, t = f"y{step}", f"t{step}"
        if kind == "subtract_mean":
            ops += [("reduce_mean", {"X": x}, {"Out": t}, attrs), ("elementwise_sub", {"X": x, "Y": t}, {"Out": y}, {})]
        elif kind == "divide_by_size":
            slice_attrs = {"axes": [0], "starts": [attrs["axis"]], "ends": [attrs["axis"] + 1]}
            ops += [
                ("shape", {"Input": x}, {"Out": t}, {}),
                ("slice", {"Input": t}, {"Out": f"{t}.size"}, slice_attrs),
                ("cast", {"X": f"{t}.size"}, {"Out": f"{t}.float"}, {"in_dtype": 2, "out_dtype": 5}),
                ("elementwise_div", {"X": x, "Y": f"{t}.float"}, {"Out": y}, {}),
            ]
        elif kind in ("add_weight", "add_input"):
            if attrs:
                weights[t] = rng.standard_normal(attrs["shape"]).astype("float32")
            ops.append(("elementwise_add", {"X": x, "Y": t if attrs else "x"}, {"Out": y}, {}))
        else:
            inputs = {"X": x, "Y": x} if kind == "matmul_v2" else {"X": x}
            ops.append((kind, inputs, {"Y" if kind == "layer_norm" else "Out": y}, attrs))
        x = y
    return build({"x": ("float32", (-1, AXIS_SIZE, AXIS_SIZE))}, ops, {x: ("float32", (-1, -1, -1))}, weights)


def test_batch_proved_independent_matches_its_split_runs():
    proved_count = 0
    for seed in range(200):
        rng = np.random.default_rng(seed)
        with oarlock.Model(make_random_program(rng), engine="onnxruntime", warm_up=False, threads=1) as model:
            if model.are_rows_independent:
                proved_count += 1
                x = rng.standard_normal((AXIS_SIZE,) * 3).astype("float32")
                (batch_output,) = model.run({"x": x}).values()
                part_outputs = [next(iter(model.run({"x": part}).values())) for part in (x[:1], x[1:])]
                assert_same_answer(np.concatenate(part_outputs), batch_output)
    assert 60 < proved_count < 160, "the programs must include both independent and dependent rows"


@pytest.mark.parametrize(
    ("name", "is_independent"),
    [("ocrv4_det", True), ("ocrv4_rec", True), ("ocr_cls", True), ("fluid_blazeface", False), ("fluid_lac_seg", False)],
)
def test_row_independence_of_public_models(name, is_independent):
    with oarlock.load(shared("models", name), engine="onnxruntime", warm_up=False) as model:
        assert model.are_rows_independent is is_independent
