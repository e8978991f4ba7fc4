"""Finds the in-place ops whose mutation is observable, which cannot be translated to their out-of-place forms.

An in-place op gives its result a new id, and the old id is rarely used again. But both ids alias one buffer: a loop
that appends to a tensor array reads the old id in its next iteration, and ignores the new one.
"""

from oarlock.formats.pir.document import ABSENT_ID, PirBlock, PirOp
from oarlock.formats.pir.ops import find_row


def get_mutated_operand(op: PirOp) -> int:
    """The id of the value that the op's first result overwrites, or ABSENT_ID."""
    if not op.name.endswith("_") and op.name != "1.array_pop":
        return ABSENT_ID
    row = find_row(op.name)
    return ABSENT_ID if row is None or row.mutated_index is None else op.operands[row.mutated_index]


def find_observable_mutations(main_block: PirBlock) -> set[int]:
    """The values that are overwritten and then read, or overwritten by the body of a control-flow op."""
    overwritten: set[int] = set()
    observable: set[int] = set()

    def visit_block(block: PirBlock) -> None:
        local_ids = {argument.id for argument in block.arguments}
        for op in block.ops:
            observable.update(overwritten.intersection(op.operands))
            if mutated_id := get_mutated_operand(op):
                (overwritten if mutated_id in local_ids else observable).add(mutated_id)
            for body in op.bodies:
                visit_block(body)
            local_ids.update(result.id for result in op.results)

    visit_block(main_block)
    return observable
