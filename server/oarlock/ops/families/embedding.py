"""Embedding lookup."""

import numpy as np

from oarlock.ops import Builder, Unsupported, Value, lowers
from oarlock.program import Array

NO_PADDING = -1
# Attributes that control how a parameter server shards and updates the table
TRAINING_ONLY_ATTRIBUTES = (
    *("is_sparse", "sparse", "is_distributed", "remote_prefetch", "grad_inplace", "trainer_id", "slot", "epmap"),
    *("entry", "entry_config", "table_class", "table_names", "height_sections"),
)


@lowers("lookup_table", "lookup_table_v2", ignores=TRAINING_ONLY_ATTRIBUTES)
def lookup_table(g: Builder, ids: Value, w: Value, *, padding_idx: int = NO_PADDING) -> Value:
    if g.op.type == "lookup_table":
        if ids.shape[-1] not in (1, None):
            raise Unsupported(f"the last dimension of Ids must be 1, got {ids.type}")
        ids = g.squeeze(ids, -1)
    return gather_embeddings(g, ids, w, padding_idx)


def gather_embeddings(g: Builder, ids: Value, table: Value, padding_idx: int) -> Value:
    ids = g.cast(ids, np.int64)
    is_padding_in_table = 0 <= padding_idx < (table.shape[0] or 0)
    if padding_idx == NO_PADDING or (
        is_padding_in_table and table.const is not None and not table.const[padding_idx].any()
    ):
        return g.Gather(table, g.check_range(ids, 0, g.dim(table, 0), "id"))
    is_padding = g.Equal(ids, padding_idx)
    rows = gather_embeddings(g, ids if is_padding_in_table else g.Where(is_padding, 0, ids), table, NO_PADDING)
    return g.Where(g.unsqueeze(is_padding, -1), 0, rows)


def check_ids(ids: Array, height: int) -> Array:
    """The range check for host kernels. Returns `ids`."""
    if ids.size and not (ids.min() >= 0 and ids.max() < height):
        raise ValueError(f"id {ids.min() if ids.min() < 0 else ids.max()} is outside the range [0, {height})")
    return ids
