"""Embeddings and the ops of click-through-rate models."""

import numpy as np

from tests.oracle import Api, Raw, against_paddle, f32, f64, i32, i64, lod, weight

TABLE = weight(f32(10, 4))
SLOTS = [lod(f32(5, 4, low=0), [[0, 2, 5]]), lod(f32(3, 4, low=0), [[0, 1, 3]])]
TREE = weight(np.array([[0, 0, 0, 1, 2], [0, 1, 0, 2, 3], [0, 2, 1, 4, 0], [7, 2, 1, 0, 0], [8, 3, 2, 0, 0]], "int32"))
OUT_OF_RANGE_PATTERN = r"id {} is outside the range \[0, 10\)"

test_embedding = against_paddle(
    [
        Api(
            "F.embedding(a, w), F.embedding(a, w, padding_idx=3), F.embedding(b, w, padding_idx=-1), F.embedding(a, v)",
            a=np.array([[3, 9, 0], [1, 3, 2]]),
            b=i32(20),
            w=TABLE,
            v=f64(10, 2),
        ),
        Api(
            "F.embedding(ids, w)",
            ids=np.array([3, 10]),
            w=TABLE,
            refused=OUT_OF_RANGE_PATTERN.format(10),
            id="id equals row count",
        ),
        Api(
            "F.embedding(ids, w, padding_idx=0)",
            ids=np.array([3, -5]),
            w=TABLE,
            refused=OUT_OF_RANGE_PATTERN.format(-5),
        ),
        Api(
            "F.embedding(ids, w)",
            ids=np.array([2**32 + 1]),
            w=TABLE,
            refused=OUT_OF_RANGE_PATTERN.format(2**32 + 1),
            id="id above int32",
        ),
        Raw("lookup_table", {"W": TABLE, "Ids": lod(i64(6, 1), [[0, 1, 3], [0, 2, 2, 6]])}, is_sparse=True),
        Raw("lookup_table", {"W": TABLE, "Ids": np.array([[[1], [77]], [[9], [0]]])}, padding_idx=77),
        Raw("cvm", {"X": f32(3, 5, low=0), "CVM": f32(3, 2)}, ["Y"], use_cvm=True),
        Raw("cvm", {"X": f32(3, 5, low=0), "CVM": f32(3, 2)}, ["Y"], use_cvm=False),
        Raw("fused_embedding_seq_pool", {"W": TABLE, "Ids": lod(i64(5, 2, 1), [[0, 2, 5]])}, padding_idx=3),
        Raw("tdm_child", {"X": i64(3, 4, high=5), "TreeInfo": TREE}, ["Child", "LeafMask"], child_nums=2, dtype=3),
        Raw("fusion_seqpool_concat", {"X": SLOTS}, pooltype="SQRT"),
        Raw("fusion_seqpool_cvm_concat", {"X": SLOTS, "CVM": f32(2, 2)}, pooltype="AVERAGE"),
    ]
)
