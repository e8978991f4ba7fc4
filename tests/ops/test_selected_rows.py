"""SelectedRows ops, compared with their dense equivalents."""

import numpy as np
import pytest

from oarlock import LoDTensor
from oarlock.program import SelectedRows
from oarlock_client.errors import InvalidArgumentError
from tests.support.answers import assert_same_answers
from tests.support.programs import run_op

DATA = np.arange(8, dtype=np.float32).reshape(4, 2)
TABLE = SelectedRows(np.array([7, 2, 2**40, 0]), 2**41, DATA)
REPEATED = SelectedRows(np.array([3, 1, 3, 0]), 5, DATA)
DENSE = np.array([[6, 7], [2, 3], [0, 0], [4, 6], [0, 0]], np.float32)


def convert_to_dense(table):
    dense = np.zeros((table.height, 2), np.float32)
    dense[table.rows] = table.data
    return dense


def test_lookup_finds_rows_by_id_and_preserves_lod():
    ids = LoDTensor(np.array([[2**40], [7], [5], [0]]), [[0, 1, 4]])
    expected = LoDTensor(np.array([[4, 5], [0, 1], [0, 0], [6, 7]], np.float32), ids.lod)
    assert_same_answers(run_op("lookup_table", {"W": TABLE, "Ids": ids}, padding_idx=5), [expected])
    assert_same_answers(run_op("lookup_table", {"W": TABLE, "Ids": ids}, is_test=True), [expected])
    assert_same_answers(run_op("lookup_table_v2", {"W": TABLE, "Ids": np.array([[2, 0]])}), [DATA[None, [1, 3]]])


@pytest.mark.parametrize(("missing_id", "message"), [(5, "id 5 is not among the 4 rows"), (-1, "id -1 is outside")])
def test_id_missing_from_table_is_rejected(missing_id, message):
    with pytest.raises(InvalidArgumentError, match=message):
        run_op("lookup_table_v2", {"W": TABLE, "Ids": np.array([7, missing_id])})


def test_merge_sums_duplicate_rows():
    (merged,) = run_op("merge_selected_rows", {"X": REPEATED})
    assert merged.rows.tolist() == [0, 1, 3]
    assert_same_answers([convert_to_dense(merged)], [DENSE])


def test_sum_is_sparse_only_if_all_inputs_are_sparse():
    assert_same_answers([convert_to_dense(*run_op("sum", {"X": [REPEATED, REPEATED]}))], [2 * DENSE])
    assert_same_answers(run_op("sum", {"X": [REPEATED, DENSE + 1]}), [2 * DENSE + 1])


def test_scale_changes_only_stored_rows():
    (scaled,) = run_op("scale", {"X": TABLE}, scale=2.0, bias=1.0)
    assert (scaled.rows.tolist(), scaled.height) == (TABLE.rows.tolist(), TABLE.height)
    assert_same_answers(run_op("get_tensor_from_selected_rows", {"X": scaled}), [DATA * 2 + 1])
