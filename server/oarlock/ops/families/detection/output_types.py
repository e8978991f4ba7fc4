"""Output types that the detection kernels share."""

from collections.abc import Mapping

import numpy as np

from oarlock.ops import TensorType
from oarlock.program import Op

COUNTS_TYPE = TensorType.of(np.int32, [None])
INDEXES_TYPE = TensorType.of(np.int32, [None, 1])


def make_type_like_slot(op: Op, types: Mapping[str, TensorType], slot: str, *shape: int | None) -> TensorType:
    """A type with the dtype of the input in `slot`, and `shape`."""
    return TensorType.of(types[op.inputs[slot][0]].dtype, shape)
