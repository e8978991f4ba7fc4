"""The steps that are not regions: host kernels, transfers and control flow."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from oarlock.compiler.plan import PlannedStep
from oarlock.engines import EngineError
from oarlock.ops.host import HostCall
from oarlock.ops.inference import InferredOpInfo
from oarlock.program import Array
from oarlock.runtime.data_transform import transfer_value
from oarlock.runtime.interpreter import RunState, Step, StepResults, run_steps
from oarlock.runtime.scope import Scope, make_read_only
from oarlock_client.errors import InvalidArgumentError, OarlockError, ResourceExhaustedError


class HostKernelStep(Step):
    def __init__(self, planned: PlannedStep, info: InferredOpInfo) -> None:
        (op,) = planned.ops
        super().__init__(planned, op.label)
        assert info.definition is not None
        constants = {name: make_read_only(t.const) for name, t in info.inputs.items() if t.const is not None}
        self._call = HostCall(info.definition, op, constants)

    def run(self, scope: Scope, state: RunState) -> StepResults:
        try:
            return self._call(scope.find).items()
        except (ArithmeticError, AttributeError, LookupError, TypeError, ValueError) as error:
            raise InvalidArgumentError(f"{self.label}: {error}") from error
        except MemoryError as error:
            raise ResourceExhaustedError(f"{self.label}: {error}") from error


class TransferStep(Step):
    """Does nothing for a variable without a value, such as the result of a branch that was not taken."""

    def __init__(self, planned: PlannedStep) -> None:
        (target,) = planned.outputs
        super().__init__(planned, f"copy({target.variable}) to {target.device}")
        assert planned.engine is not None
        self._engine = planned.engine

    def run(self, scope: Scope, state: RunState) -> StepResults:
        if (value := scope.find(self.inputs[0])) is None:
            return ()
        state.transfer_count += 1
        try:
            return [(self.outputs[0], transfer_value(value, self._engine))]
        except EngineError as error:
            error_type = ResourceExhaustedError if error.is_out_of_memory else OarlockError
            raise error_type(f"{self.label}: {error}") from None


class _ControlFlowStep(Step):
    """Runs a body in a child scope, and passes on those of its `outputs` that the body wrote."""

    def __init__(self, planned: PlannedStep, info: InferredOpInfo, bodies: Sequence[tuple[Step, ...]]) -> None:
        (op,) = planned.ops
        self.conditions = tuple(op.input_names)
        super().__init__(planned, f"{op.type}({', '.join(self.conditions)})")
        self.bodies = tuple(bodies)
        self._constants = {name: tensor.const for name, tensor in info.inputs.items() if name in self.conditions}

    def _read_condition(self, scope: Scope, name: str) -> Array:
        """A condition that was folded into a constant is in no scope."""
        if (value := scope.find(name)) is None and (value := self._constants.get(name)) is None:
            raise InvalidArgumentError(f"{self.label}: its condition has no value")
        return np.asarray(value)

    def _is_condition_true(self, scope: Scope) -> bool:
        value = self._read_condition(scope, self.conditions[0])
        if value.size != 1:
            raise InvalidArgumentError(f"{self.label}: its condition has {value.size} elements, not one")
        return bool(value.item())

    def _run_body(self, body: Sequence[Step], scope: Scope, state: RunState) -> list[tuple[str, Any]]:
        child = Scope(scope)
        try:
            run_steps(body, child, state)
            written = child.variables
            return [(name, written[name]) for name in self.outputs if name in written]
        finally:
            state.drop_scope(child)


class WhileStep(_ControlFlowStep):
    def run(self, scope: Scope, state: RunState) -> StepResults:
        while self._is_condition_true(scope):
            state.check_deadline(self.label)
            if state.on_loop_iteration is not None:
                state.on_loop_iteration()
            state.gc.write_variables(scope.variables, self._run_body(self.bodies[0], scope, state))
        return ()


class BranchStep(_ControlFlowStep):
    """Runs the first body if the condition is true, and otherwise the second, if there is one."""

    def run(self, scope: Scope, state: RunState) -> StepResults:
        if self.ops[0].attrs.get("is_scalar_condition"):
            is_taken = self._is_condition_true(scope)
        else:
            is_taken = all(self._read_condition(scope, name).size for name in self.conditions)
        if is_taken:
            return self._run_body(self.bodies[0], scope, state)
        return self._run_body(self.bodies[1], scope, state) if len(self.bodies) > 1 else ()
