"""Type rules that many host kernels share."""

from collections.abc import Mapping

from oarlock.ops import TensorType
from oarlock.ops.registry import TypeRule
from oarlock.program import Op


def get_slot_type(op: Op, types: Mapping[str, TensorType], slot: str) -> TensorType:
    """The type of the first variable in `slot`. Paddle's newer ops have lower-case slot names."""
    return types[(op.inputs.get(slot) or op.inputs[slot.lower()])[0]]


def make_same_type_rule(slot: str) -> TypeRule:
    return lambda op, types: get_slot_type(op, types, slot)


def make_broadcast_rule(*slots: str) -> TypeRule:
    """The dtype of the first slot, and the highest rank among them."""

    def infer_type(op: Op, types: Mapping[str, TensorType]) -> TensorType:
        operands = [get_slot_type(op, types, slot) for slot in slots]
        return TensorType.of(operands[0].dtype, [None] * max(operand.rank for operand in operands))

    return infer_type
