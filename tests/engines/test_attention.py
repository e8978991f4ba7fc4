"""Attention with as many tokens as heads, where a transpose changes the element order but not the shape."""

import numpy as np
import pytest

import oarlock
from tests.support.tiny_models import build

HEAD_COUNT, HEAD_SIZE = 8, 16


def make_attention_program(token_count, transposed):
    """`transposed` names the tensors whose token axis precedes their head axis.

    The flips make the attention's inputs and output intermediate values, whose memory the engine may reuse.
    """

    def make_transpose_attrs(name):
        return {"axis": [0, 2, 1, 3] if name in transposed else [0, 1, 2, 3]}

    ops = [
        *(("flip", {"X": name}, {"Out": f"{name}1"}, {"axis": [3]}) for name in "qkv"),
        *(("transpose2", {"X": f"{name}1"}, {"Out": f"{name}2"}, make_transpose_attrs(name)) for name in "qkv"),
        ("matmul_v2", {"X": "q2", "Y": "k2"}, {"Out": "scores"}, {"trans_y": True}),
        ("softmax", {"X": "scores"}, {"Out": "weights"}, {"axis": -1}),
        ("matmul_v2", {"X": "weights", "Y": "v2"}, {"Out": "y2"}, {}),
        ("transpose2", {"X": "y2"}, {"Out": "y1"}, make_transpose_attrs("y")),
        ("flip", {"X": "y1"}, {"Out": "y"}, {"axis": [3]}),
    ]
    specs = {
        name: (
            "float32",
            [1, token_count, HEAD_COUNT, HEAD_SIZE] if name in transposed else [1, HEAD_COUNT, token_count, HEAD_SIZE],
        )
        for name in "qkvy"
    }
    return build({name: specs[name] for name in "qkv"}, ops, {"y": specs["y"]})


@pytest.mark.parametrize("transposed", ["y", "q", "k", "v", "qkvy"])
@pytest.mark.parametrize("token_count", [HEAD_COUNT, -1])
def test_attention_is_correct_when_token_count_equals_head_count(token_count, transposed, tmp_path):
    feeds = dict(
        zip(
            "qkv",
            np.random.default_rng(0).normal(size=(3, 1, HEAD_COUNT, HEAD_COUNT, HEAD_SIZE)).astype("f"),
            strict=True,
        )
    )
    q, k, v = (value.swapaxes(1, 2) if name in transposed else value for name, value in feeds.items())
    weights = np.exp(q @ k.swapaxes(2, 3))
    attended = weights / weights.sum(-1, keepdims=True) @ v
    expected = attended.swapaxes(1, 2) if "y" in transposed else attended
    for _ in ("compiled", "from the disk cache"):
        with oarlock.Model(
            make_attention_program(token_count, transposed), engine="onednn", warm_up=False, cache_dir=str(tmp_path)
        ) as model:
            np.testing.assert_allclose(model.run(feeds)["y"], expected, atol=1e-4)
