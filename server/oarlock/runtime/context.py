"""A compiled program with executable steps, ready to run for one signature of feeds and fetches."""

from collections.abc import Mapping
from dataclasses import dataclass

from oarlock.compiler.plan import CompiledProgram, Plan, PlannedStep, StepKind
from oarlock.config.options import Options
from oarlock.passes.precision import reads_quantised_input
from oarlock.program import Program, Stored
from oarlock.runtime.autotune.variant_cache import VariantCache
from oarlock.runtime.feeds import FeedValidator
from oarlock.runtime.interpreter import Step, walk_steps
from oarlock.runtime.region_step import RegionStep
from oarlock.runtime.scope import Scope
from oarlock.runtime.steps import BranchStep, HostKernelStep, TransferStep, WhileStep


@dataclass(frozen=True, eq=False)
class PreparedContext:
    compiled: CompiledProgram
    steps: tuple[Step, ...]
    root: Scope
    feed_validator: FeedValidator
    fetch_names: tuple[str, ...]
    compiled_weights: Mapping[str, Stored]  # the values of `root` that it was compiled with, where those can change

    @property
    def program(self) -> Program:
        """As the passes left it."""
        return self.compiled.program

    @property
    def regions(self) -> list[RegionStep]:
        return [step for step in walk_steps(self.steps) if isinstance(step, RegionStep)]

    @property
    def engine_name(self) -> str:
        """The preferred engine if any region is placed on it, and otherwise the reference engine."""
        preferred, reference, _ = self.compiled.engines
        return (preferred if any(region.engine is preferred for region in self.regions) else reference).name

    @property
    def precision(self) -> str:
        """The lowest precision in which any layer runs."""
        layers = [(region.engine, self.compiled.op_info[op]) for region in self.regions for op in region.ops]
        if any(reads_quantised_input(info) for _, info in layers):
            return "int8"
        return "bfloat16" if any(info.uses_bfloat16 and not e.is_reference for e, info in layers) else "float32"

    def release(self) -> None:
        for region in self.regions:
            region.release_variants()


def create_steps(compiled: CompiledProgram, plan: Plan, options: Options, cache: VariantCache) -> tuple[Step, ...]:
    """This is where the engines compile each region's fallback variant."""

    def create_step(planned: PlannedStep) -> Step:
        if planned.kind is StepKind.REGION:
            return RegionStep(compiled, planned, options, cache)
        if planned.kind is StepKind.TRANSFER:
            return TransferStep(planned)
        info = compiled.op_info[planned.ops[0]]
        if planned.kind is StepKind.HOST_KERNEL:
            return HostKernelStep(planned, info)
        bodies = [create_steps(compiled, body, options, cache) for body in planned.bodies]
        return (WhileStep if planned.kind is StepKind.WHILE else BranchStep)(planned, info, bodies)

    return tuple(map(create_step, plan))
