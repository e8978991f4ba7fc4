"""The sequence_* ops and related ops."""

import numpy as np
import pytest

from oarlock import LoDTensor
from oarlock_client.errors import InvalidArgumentError
from tests.oracle import Api, Raw, against_paddle, f32, f64, i32, i64, lod, weight
from tests.support.answers import assert_same_answers
from tests.support.programs import run_op

BALANCED_LOD, LOD_WITH_EMPTY, NESTED_LOD = [[0, 2, 3, 7]], [[0, 0, 3, 3, 7, 7]], [[0, 1, 3], [0, 2, 3, 7]]
X, X_WITH_EMPTY, IDS = (
    lod(f32(7, 4), BALANCED_LOD),
    lod(f32(7, 4), LOD_WITH_EMPTY),
    lod(i64(7, 1, high=4), LOD_WITH_EMPTY),
)
ALL_POOL_TYPES = (
    "[op('sequence_pool', {'X': x}, ['Out'], ['MaxIndex'], pooltype=kind, pad_value=1.5, is_test=True)"
    " for kind in ('SUM', 'AVERAGE', 'SQRT', 'MAX', 'FIRST', 'LAST')]"
)

test_sequence = against_paddle(
    [
        Api(ALL_POOL_TYPES, x=lod(f32(7, 2, 3), NESTED_LOD), only="legacy", id="pooling two levels"),
        Api(ALL_POOL_TYPES, x=lod(f64(7, 3), LOD_WITH_EMPTY), only="legacy", id="pooling empty sequences"),
        Api(ALL_POOL_TYPES, x=lod(f32(120, 2), [[*range(60), 120]]), only="legacy", id="pooling skewed lengths"),
        Raw("sequence_reverse", {"X": f32(7, 4)}, ["Y"], refused="'X' must have a LoD", id="reverse without a LoD"),
        Raw("sequence_reverse", {"X": X_WITH_EMPTY}, ["Y"]),
        Raw("sequence_concat", {"X": [X, lod(f32(3, 4), [[0, 0, 2, 3]]), X]}),
        Raw("sequence_expand", {"X": X, "Y": lod(f32(3, 1), [[0, 2, 2, 3]])}),
        Raw("sequence_expand", {"X": f32(2, 4), "Y": lod(f32(7, 1), NESTED_LOD)}, ref_level=0),
        Raw("sequence_expand", {"X": f32(2, 4), "Y": X}, refused="2 entries for 3", id="expand too few"),
        Raw("sequence_expand_as", {"X": f32(5, 3), "Y": X_WITH_EMPTY}),
        Raw("sequence_pad", {"X": X_WITH_EMPTY, "PadValue": f32(1)}, ["Out", "Length"]),
        Raw("sequence_pad", {"X": X, "PadValue": f32(4, fixed=True)}, ["Out", "Length"], padded_length=6),
        Raw("sequence_pad", {"X": X, "PadValue": f32(1)}, ["Out", "Length"], padded_length=3, refused="length 4"),
        Raw("sequence_unpad", {"X": f32(3, 4, 2), "Length": np.array([2, 0, 4])}),
        Raw("sequence_unpad", {"X": i64(2, 4), "Length": np.array([1, 3])}, id="unpad a matrix"),
        Raw("sequence_reshape", {"X": X}, new_dim=2),
        Raw("sequence_reshape", {"X": X}, new_dim=8, refused="multiple of new_dim 8"),
        Raw("sequence_slice", {"X": X, "Offset": np.array([[1], [0], [1]]), "Length": np.array([[1], [1], [2]])}),
        Raw("sequence_erase", {"X": IDS}, tokens=[1, 3]),
        Raw("sequence_enumerate", {"X": IDS}, win_size=3, pad_value=9),
        Raw("sequence_scatter", {"X": f32(5, 4), "Ids": IDS, "Updates": lod(f32(7, 1), LOD_WITH_EMPTY)}),
        Raw("sequence_softmax", {"X": lod(f32(7, 1, low=-50, high=50), LOD_WITH_EMPTY)}),
        Raw("sequence_conv", {"X": X_WITH_EMPTY, "Filter": weight(f32(12, 5))}, contextLength=3, contextStart=-1),
        Raw(
            "sequence_conv",
            {"X": X, "Filter": weight(f32(20, 5)), "PaddingData": weight(f32(4, 4))},
            contextLength=5,
            contextStart=-2,
            paddingTrainable=True,
        ),
        Raw(
            "fusion_seqconv_eltadd_relu",
            {"X": X, "Filter": weight(f32(8, 5)), "Bias": weight(f32(1, 5))},
            unfetched=["ColMat"],
            contextLength=2,
        ),
        Api(
            "F.sequence_mask(n), F.sequence_mask(n, 4, 'float32'), F.sequence_mask(m, k, 'bool')",
            n=i64(2, 3),
            m=i32(4),
            k=np.array([6], "int32"),
        ),
        Raw(
            "fusion_seqexpand_concat_fc",
            {"X": [X, lod(f32(3, 2), [[0, 1, 2, 3]])], "FCWeight": weight(f32(6, 5)), "FCBias": weight(f32(1, 5))},
            unfetched=["FCOut"],
            fc_activation="tanh",
        ),
        Raw(
            "match_matrix_tensor",
            {"X": X, "Y": lod(f32(6, 4), [[0, 3, 5, 6]]), "W": weight(f32(4, 2, 4))},
            unfetched=["Tmp"],
            dim_t=2,
        ),
        Raw("row_conv", {"X": X, "Filter": weight(f32(3, 4))}),
        Raw("row_conv", {"X": f32(2, 5, 4), "Filter": weight(f32(3, 4))}, id="row_conv dense"),
        Raw("add_position_encoding", {"X": lod(f32(7, 6), LOD_WITH_EMPTY)}, alpha=0.5, beta=2.0),
        Raw("add_position_encoding", {"X": f32(2, 5, 2)}),
        Raw("im2sequence", {"X": f32(2, 3, 6, 5)}, kernels=[2, 3], strides=[2, 1], paddings=[1, 0, 1, 2]),
        Raw(
            "im2sequence",
            {"X": f32(2, 3, 6, 5), "Y": [[[11.0, 10.0], [7.0, 6.0]]]},
            kernels=[2, 2],
            paddings=[1, 0, 0, 1],
            out_stride=[2, 2],
        ),
        Raw("lod_reset", {"X": X}, target_lod=[0, 4, 7]),
        Raw("lod_reset", {"X": f32(7, 2), "Y": lod(f32(7, 1), NESTED_LOD)}, id="lod_reset from a LoD"),
        Raw("lod_reset", {"X": X, "Y": np.arange(8, dtype="int32")}, append=True),
        Raw(
            "lod_reset",
            {"X": X, "Y": np.array([0, 5, 2, 7], "int32")},
            refused="must rise",
            id="lod_reset decreasing offsets",
        ),
    ]
)


def test_each_sequence_pool_drops_one_lod_level():
    x = LoDTensor(np.ones((7, 1), np.float32), [[0, 2], *NESTED_LOD])
    for expected_lod, expected_sums in ([[0, 2], [0, 1, 3]], [2, 1, 4]), ([[0, 2]], [2, 5]), ([], [7]):
        (x,) = run_op("sequence_pool", {"X": x}, pooltype="SUM")
        assert (getattr(x, "lod", []), np.ravel(x).tolist()) == (expected_lod, expected_sums)


@pytest.mark.parametrize("offsets", [[0], [0, 0, 0]])
def test_sequence_ops_accept_input_with_zero_rows(offsets):
    x = LoDTensor(np.empty((0, 6), np.float32), [offsets])
    (pooled,) = run_op("sequence_pool", {"X": x}, pooltype="MAX", pad_value=2.0)
    assert_same_answers([pooled], [np.full((len(offsets) - 1, 6), 2, np.float32)])
    (hidden,) = run_op("gru", {"Input": x, "Weight": np.ones((2, 6), np.float32)}, ["Hidden"])
    assert (hidden.shape, hidden.lod) == ((0, 2), [offsets])


def test_skewed_sequence_lengths_are_not_padded_to_maximum():
    """Padding this input would take 240 GB."""
    x = LoDTensor(np.ones((200_000, 6), np.float32), [[*range(100_001), 200_000]])
    (pooled,) = run_op("sequence_pool", {"X": x}, pooltype="SUM")
    assert pooled[-2:, 0].tolist() == [1, 100_000]
    (hidden,) = run_op("gru", {"Input": x, "Weight": np.zeros((2, 6), np.float32)}, ["Hidden"])
    assert np.allclose(hidden.data[[0, -1], 0], [np.tanh(1) / (1 + np.exp(-1)), np.tanh(1)], atol=1e-5)


def test_missing_lod_error_names_input():
    with pytest.raises(InvalidArgumentError, match="'X' needs a LoD"):
        run_op("sequence_pool", {"X": np.ones((5, 2), np.float32)})


def test_lod_row_count_mismatch_error_names_input():
    x = LoDTensor(np.ones((5, 2), np.float32), [[0, 2, 5]])
    x.lod = [[0, 2, 4]]
    with pytest.raises(InvalidArgumentError, match="'X'"):
        run_op("sequence_pool", {"X": x})


def test_topk_avg_pooling_counts_missing_columns_as_zero():
    """Neither Paddle version has this op."""
    maps = np.array([1, 5, 3, 4, 2, 6, 10, 50, 30, 40, 20, 60], np.float32)
    rows, columns = (LoDTensor(np.zeros((size, 1), np.float32), [[0, size]]) for size in (2, 3))
    inputs = {"X": LoDTensor(maps, [[0, 12]]), "ROW": rows, "COLUMN": columns}
    expected = LoDTensor(np.array([[4, 2.25, 40, 22.5], [5, 3, 50, 30]], np.float32), [[0, 2]])
    assert_same_answers(run_op("sequence_topk_avg_pooling", inputs, topks=[2, 4], channel_num=2), [expected])
