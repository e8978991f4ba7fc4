"""The estimate of a run's memory from its feeds."""

import numpy as np
import pytest

import oarlock
from tests.support.tiny_models import build


def test_estimate_follows_intermediate_shapes():
    outer_product_ops = [("matmul_v2", {"X": "x", "Y": "x"}, {"Out": "square"}, {"trans_y": True})]
    sum_ops = [("reduce_sum", {"X": "square"}, {"Out": "y"}, {"dim": [1]})]
    model = oarlock.Model(build({"x": ("float32", (-1, 1))}, outer_product_ops + sum_ops, {"y": ("float32", (-1,))}))
    for length in (1000, 1100, 300_000):
        assert model.estimate_bytes({"x": np.ones((length, 1), "float32")}) == pytest.approx(4 * length**2, rel=0.3)


def test_estimate_follows_sizes_given_by_feed_values():
    inputs = {"x": ("float32", (1, 1)), "repeats": ("int32", (2,))}
    ops = [("tile", {"X": "x", "RepeatTimes": "repeats"}, {"Out": "y"}, {})]
    model = oarlock.Model(build(inputs, ops, {"y": ("float32", (-1, -1))}))
    for repeat_count in (100, 100_000):
        feeds = {"x": np.ones((1, 1), "float32"), "repeats": np.array([repeat_count, repeat_count], "int32")}
        assert model.estimate_bytes(feeds) == pytest.approx(4 * repeat_count**2, rel=0.01)
