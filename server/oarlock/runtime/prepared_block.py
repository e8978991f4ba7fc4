"""A block as its caller prepared it. Each range of its ops, and each set of input types, gets a context."""

import copy
import functools
from collections.abc import Callable, Collection, Mapping
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from oarlock.compiler.op_ranges import OpRange, extract_range
from oarlock.compiler.prune import find_body_local_names, make_block_the_entry
from oarlock.compiler.renaming import VariableRenamer
from oarlock.compiler.tensor_spec import TensorSpec
from oarlock.ops.support import UnsupportedOpsError, trim_slots
from oarlock.program import Program, Stored, TensorArray, VarKind
from oarlock.program.dataflow import list_writes
from oarlock.runtime.context import PreparedContext
from oarlock.runtime.context_cache import ContextCache
from oarlock.runtime.data_transform import DataTransform
from oarlock.runtime.feeds import FeedValidator
from oarlock.runtime.runner import Runner
from oarlock.runtime.scope import Scope
from oarlock_client.errors import InvalidArgumentError

_RANGE_CACHE_SIZE = 64
_DATA_KINDS = (VarKind.TENSOR, VarKind.SELECTED_ROWS, VarKind.TENSOR_ARRAY)


class BoundContext(NamedTuple):
    context: PreparedContext
    values: dict[str, Stored]  # to write before the first step: the feeds, and what had to be converted


class PreparedBlock:
    """Made by `Executor.prepare`. Later changes to the program do not reach it."""

    def __init__(
        self,
        runner: Runner,
        program: Program,
        block: int,
        keep: Collection[str],
        gc: bool,
        overridden: Collection[str] = (),
    ) -> None:
        if not 0 <= block < len(program.blocks):
            raise InvalidArgumentError(f"there is no block {block}; the program has {len(program.blocks)}")
        if isinstance(keep, str):
            raise InvalidArgumentError(f"a keep list is a list of names, not the string {keep!r}")
        self.runner = runner
        self.block, self.keep = block, frozenset(keep)
        self.gc_threshold = runner.options.gc_threshold if gc else -1
        self.program = snapshot_program(program)
        self.op_count = len(program.blocks[block].ops)
        self.default_scope = Scope.of(self.program)  # for runs that name none

        self._entry = entry = make_block_the_entry(self.program, block)
        dropped = trim_slots(entry)
        renamer = VariableRenamer(entry)
        for name in overridden:
            renamer.detach_writers(entry.blocks[0], name)
        computing = [op for op in entry.blocks[0].ops if op.type not in ("feed", "fetch")]
        self._written = {name for op in computing for name in list_writes(entry, op)}
        declared = {name: var for inner in reversed(entry.blocks) for name, var in inner.vars.items()}
        self.persistable = frozenset(
            {name for name, var in declared.items() if var.persistable and var.kind in _DATA_KINDS} | {*entry.weights}
        )
        external = self.keep.union(entry.fetch_names) - self._written - self.persistable
        if problems := [dropped[name] for name in external if name in dropped]:
            raise UnsupportedOpsError(problems)
        if unknown := sorted(self.keep - self._written - declared.keys() - self.persistable):
            raise InvalidArgumentError(f"cannot keep {unknown[0]!r}: the program has no such variable")

        self._contexts: ContextCache[PreparedContext] = runner.create_context_cache()
        self._extract_range = functools.lru_cache(_RANGE_CACHE_SIZE)(functools.partial(extract_range, entry))
        self._get_feed_validator = functools.lru_cache(_RANGE_CACHE_SIZE)(
            functools.partial(FeedValidator, program=entry, count_transform=runner.stats.count_transform)
        )
        self._kept = self.keep.union(self.persistable, entry.fetch_names)
        self._all_variables = self._kept.union(self._written - find_body_local_names(entry))

    def get_range(self, start: int, end: int | None, *, is_scope_kept: bool) -> OpRange:
        """With GC off nothing is freed, so a scope that outlives the run must hold every variable."""
        kept = self._all_variables if is_scope_kept and self.gc_threshold < 0 else self._kept
        return self._extract_range(start, self.op_count if end is None else end, kept)

    def validate_feeds(
        self, feeds: Mapping[str, Any], convert: bool, layouts: Mapping[str, str] | None
    ) -> dict[str, Stored]:
        specs = tuple(TensorSpec.for_feed(name, self._entry.find_var(name), value) for name, value in feeds.items())
        return {**self._get_feed_validator(specs).validate_feeds(feeds, convert, layouts)}

    def compile_ahead(self, scope: Scope) -> None:
        """Compile the whole block now, if the type of each input is declared or shows in the scope."""
        ops = self.get_range(0, None, is_scope_kept=False)
        absent = [name for name in ops.inputs if name in ops.feeds or (name in ops.required and name not in scope)]
        if all(TensorSpec.is_declared(self._entry.find_var(name)) for name in absent):
            self.bind_context(ops, scope, {}, assumed=absent)

    def bind_context(
        self, ops: OpRange, scope: Scope, feeds: Mapping[str, Stored], assumed: Collection[str] = ()
    ) -> BoundContext:
        """The context for what the scope holds now. The `assumed` inputs are taken to be as declared."""
        root = scope.root
        values = {name: feeds[name] for name in ops.feeds if name in feeds}
        specs, weights = [], {}
        for name in ops.inputs:
            var = self._entry.find_var(name)
            value = None if name in assumed else values[name] if name in values else scope.find(name)
            if value is None:
                if name in ops.required and name not in assumed:
                    raise InvalidArgumentError(f"{name!r} has no value: it is neither fed nor in the scope")
                if (name in assumed or name in ops.conditionally_written) and TensorSpec.is_declared(var):
                    specs.append(replace(TensorSpec.from_declaration(name, var), lod_level=0))
            elif self._is_weight(name, value, root):
                weights[name] = value
            else:
                if (converted := self._convert_to_declared(name, value)) is not value:
                    values[name] = converted
                specs.append(TensorSpec.for_value(name, var, converted))
        key = (ops, root, tuple(specs), tuple(weights))
        compile_range = functools.partial(self._prepare_range, ops, root, specs, weights)
        return BoundContext(self._contexts.get(key, compile_range, _make_weight_check(weights)), values)

    def release(self) -> None:
        self._contexts.clear()

    def _is_weight(self, name: str, value: Stored, root: Scope) -> bool:
        unchanging = name in self.persistable and name not in self._written
        return unchanging and type(value) is np.ndarray and root.variables.get(name) is value

    def _convert_to_declared(self, name: str, value: Stored) -> Stored:
        """What a caller put in a scope is converted as a feed would be. What ops wrote is as it should be."""
        var = self._entry.find_var(name)
        if var is None or var.dtype is None or isinstance(value, TensorArray):
            return value
        if name in self._written and name not in self._extract_range(0, self.op_count, self._kept).required:
            return value
        return DataTransform(var.dtype)(value, count_transform=self.runner.stats.count_transform)

    def _prepare_range(
        self, ops: OpRange, root: Scope, specs: list[TensorSpec], weights: dict[str, Stored]
    ) -> PreparedContext:
        program = replace(
            ops.program, weights={name: self._convert_to_declared(name, w) for name, w in weights.items()}
        )
        kept = ops.live_after.intersection(ops.written.union(spec.name for spec in specs))
        return self.runner.prepare_context(program, root, specs, sorted(kept), compiled_weights=weights)


def _make_weight_check(weights: Mapping[str, Stored]) -> Callable[[PreparedContext], bool]:
    return lambda context: all(context.compiled_weights[name] is value for name, value in weights.items())


def snapshot_program(program: Program) -> Program:
    """A copy that shares nothing mutable with the program but its weights' arrays."""
    kept = program.copy()
    for block in kept.blocks:
        for op in block.ops:
            op.attrs = {name: copy.copy(value) if type(value) is list else value for name, value in op.attrs.items()}
    return kept


def is_program_unchanged(program: Program, kept: Program) -> bool:
    """Whether a program is still what it was when its snapshot was taken."""

    def describe_program(source: Program) -> list[Any]:
        blocks = [(block.parent, block.vars, [vars(op) for op in block.ops]) for block in source.blocks]
        return [blocks, source.op_versions, [(name, id(value)) for name, value in source.weights.items()]]

    return describe_program(program) == describe_program(kept)
