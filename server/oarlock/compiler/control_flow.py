"""Makes the implicit reads and writes of Paddle's control flow explicit, for every later stage."""

from collections.abc import Collection

import numpy as np

from oarlock.program import Block, BlockRef, Op, Program, Var, VarKind, code_of
from oarlock_client.errors import ModelLoadError


def normalise_control_flow(program: Program) -> None:
    """Idempotent. Each op keeps its index, since callers name ranges of ops."""
    for block in list(program.blocks):
        for index, op in enumerate(block.ops):
            if op.type == "write_to_array":
                op.inputs.setdefault("Array", op.output_names)
            elif op.type == "recurrent" and op.bodies:
                block.ops[index] = _RecurrentRewriter(program, block, op).rewrite_as_loop()


def create_arrays(program: Program, external_names: Collection[str]) -> None:
    """A tensor array that does not come from outside starts empty whenever the block that declares it is entered."""
    for block in program.blocks:
        arrays = [
            var for var in block.vars.values() if var.kind is VarKind.TENSOR_ARRAY and var.name not in external_names
        ]
        block.ops[:0] = [
            Op("create_array", {}, {"Out": [var.name]}, {"dtype": code_of(var.dtype or np.float32)}) for var in arrays
        ]


class _RecurrentRewriter:
    """Rewrites StaticRNN's op as a `while`, inside a block of its own that always runs.

    In the step block, the name of each input and output stands for one step of the tensor of that name outside.
    """

    def __init__(self, program: Program, parent: Block, op: Op) -> None:
        self.program, self.op = program, op
        self.step = program.blocks[op.bodies[0]]
        self.outer = program.add_block(parent.index)
        self.step.parent = self.outer.index
        self.before, self.after = Block(), Block()  # the ops around those of each step

    def rewrite_as_loop(self) -> Op:
        op, outer, after = self.op, self.outer, self.after
        inputs, initial = op.inputs.get("inputs", []), op.inputs.get("initial_states", [])
        previous_states, next_states = op.attrs.get("ex_states", []), op.attrs.get("states", [])
        if not inputs or not len(initial) == len(previous_states) == len(next_states):
            raise ModelLoadError(f"{op.label} needs an input, and as many initial states as states")
        shape = self._add_op(outer, "shape", {"Input": inputs[0]})
        first = self._add_op(outer, "slice", {"Input": shape}, axes=[0], starts=[0], ends=[1])
        step_count = self._add_op(outer, "cast", {"X": first}, out_dtype=code_of(np.int64))
        counter = self._add_op(outer, "fill_constant", {}, shape=[1], value=0, dtype=code_of(np.int64))
        condition = self._add_op(outer, "less_than", {"X": counter, "Y": step_count})

        for name in inputs:
            row = self._add_op(self.before, "gather", {"X": self._order_sequence(name), "Index": counter})
            self.before.add_op("squeeze2", {"X": row}, {"Out": self._declare_in_step(name)}, axes=[0])
        for start, ex_state, state in zip(initial, previous_states, next_states, strict=True):
            carried = self._add_op(outer, "assign", {"X": start})
            self.before.add_op("assign", {"X": carried}, {"Out": self._declare_in_step(ex_state)})
            after.add_op("assign", {"X": state}, {"Out": carried})
        collected = {name: self._add_temporary(VarKind.TENSOR_ARRAY) for name in op.outputs.get("outputs", [])}
        for name, array in collected.items():
            after.add_op(
                "write_to_array", {"X": self._declare_in_step(name), "I": counter, "Array": array}, {"Out": array}
            )
        after.add_op("increment", {"X": counter}, {"Out": counter}, step=1)
        after.add_op("less_than", {"X": counter, "Y": step_count}, {"Out": condition})
        self.step.ops = [*self.before.ops, *self.step.ops, *after.ops]

        outer.add_op("while", {"Condition": condition}, {}, sub_block=BlockRef(self.step.index))
        for name, array in collected.items():
            stacked = self._add_op(outer, "tensor_array_to_tensor", {"X": array}, axis=0, use_stack=True)
            outer.add_op("assign", {"X": self._order_sequence(stacked)}, {"Out": name})
        return Op("conditional_block", {}, {}, {"sub_block": BlockRef(outer.index), "is_scalar_condition": False})

    def _add_temporary(self, kind: VarKind = VarKind.TENSOR) -> str:
        return self.outer.add_var(f"recurrent{self.step.index}#{len(self.outer.vars)}", kind=kind).name

    def _add_op(self, block: Block, op_type: str, inputs: dict[str, str], **attrs: object) -> str:
        return block.add_op(op_type, inputs, {"Out": self._add_temporary()}, **attrs).output_names[0]

    def _order_sequence(self, name: str) -> str:
        """A copy of a sequence, reversed if the op runs backwards."""
        if self.op.attrs.get("reverse"):
            return self._add_op(self.outer, "flip", {"X": name}, axis=[0])
        return self._add_op(self.outer, "assign", {"X": name})

    def _declare_in_step(self, name: str) -> str:
        return self.step.vars.setdefault(name, Var(name)).name
