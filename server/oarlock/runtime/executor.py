"""Prepares programs and runs them in scopes."""

from collections.abc import Collection, Mapping, Sequence
from typing import Any, Self

from oarlock.compiler.feed_fetch import has_matching_ops, with_feed_fetch
from oarlock.compiler.prune import find_overwritten_feeds
from oarlock.config.options import Options
from oarlock.program import Program
from oarlock.runtime.context_cache import ContextCache
from oarlock.runtime.interpreter import RunState
from oarlock.runtime.prepared_block import PreparedBlock, is_program_unchanged, snapshot_program
from oarlock.runtime.runner import Runner
from oarlock.runtime.scope import Scope, VariableTable
from oarlock_client.errors import InvalidArgumentError


class Executor:
    """Paddle's executor: any block, any range of its ops, in any scope. `options` are the fields of Options.

    It may be used from many threads, as long as no two runs write the same scope.
    """

    def __init__(self, place: str = "cpu", **options: Any) -> None:
        self._runner = Runner(Options(**{"device": place, **options}))
        self.options, self.stats = self._runner.options, self._runner.stats
        self._by_program: ContextCache[_PreparedCall] = self._runner.create_context_cache(counts_lookups=False)

    def prepare(
        self,
        program: Program,
        scope: Scope | None = None,
        *,
        block: int = 0,
        keep: Collection[str] = (),
        gc: bool = True,
    ) -> PreparedBlock:
        """Optimise and compile a block, with the weights in the scope's root, or else those of the program."""
        prepared = self._create_block(program, block, keep, gc)
        if scope is not None:
            scope.add_weights(program)
        prepared.compile_ahead(scope or prepared.default_scope)
        return prepared

    def prepare_blocks(
        self,
        program: Program,
        blocks: Sequence[int],
        scope: Scope | None = None,
        *,
        keep: Sequence[Collection[str]] = (),
        gc: bool = True,
    ) -> list[PreparedBlock]:
        """`keep` holds a list of names for each block, or nothing."""
        if len(keep) not in (0, len(blocks)):
            raise InvalidArgumentError(f"{len(blocks)} blocks need as many keep lists or none, not {len(keep)}")
        keep_lists = keep or [()] * len(blocks)
        return [self.prepare(program, scope, block=b, keep=k, gc=gc) for b, k in zip(blocks, keep_lists, strict=True)]

    def run(
        self,
        program: Program,
        feeds: Mapping[str, Any] | None = None,
        fetch: Sequence[str] | None = None,
        scope: Scope | None = None,
        *,
        feed_holder: str = "feed",
        fetch_holder: str = "fetch",
        **run_options: Any,
    ) -> dict[str, Any]:
        """Run block 0, and return the fetched variables in column order. `run_options` is as for `run_prepared`.

        The program's feed and fetch ops must agree with `feeds` and `fetch`. Where it has none, a copy gets them.
        """
        if isinstance(fetch, str):
            raise InvalidArgumentError(f"fetch is a list of names, not the string {fetch!r}")
        fed, fetched = sorted(feeds or ()), list(program.fetch_names if fetch is None else fetch)

        def prepare() -> _PreparedCall:
            complete_program = with_feed_fetch(
                program, fed, fetched, feed_holder=feed_holder, fetch_holder=fetch_holder
            )
            overridden = () if program.feed_names else find_overwritten_feeds(program, fed)
            return _PreparedCall(
                snapshot_program(program), self._create_block(complete_program, 0, (), True, overridden)
            )

        if "start" in run_options or "end" in run_options:
            raise InvalidArgumentError("a range of ops needs a prepared block; see prepare and run_prepared")
        key = (program, tuple(fed), tuple(fetched), feed_holder, fetch_holder)
        call = self._by_program.get(key, prepare, lambda call: is_program_unchanged(program, call.source))
        return self._run_block(call.prepared, scope, feeds, **run_options)

    def run_prepared(
        self,
        prepared: PreparedBlock,
        scope: Scope | None = None,
        feeds: Mapping[str, Any] | None = None,
        fetch: Sequence[str] | None = None,
        *,
        feed_holder: str = "feed",
        fetch_holder: str = "fetch",
        **run_options: Any,
    ) -> dict[str, Any]:
        """Run a prepared block, and return the variables of the fetch ops that ran. `run_options` may hold:

        start, end: run only ops `[start, end)` of the block as it was given, feed and fetch ops included.
        local_scope: by default the run has a child of `scope` to itself. With False, it works in `scope`.
        create_vars: by default the root gets the program's weights that it lacks. With False, `scope` is used as it is.
        keep_kids: keep the children of a `scope` that the run works in.
        convert, layouts, deadline: as for `Model.run`.
        """
        if prepared.runner is not self._runner:
            raise InvalidArgumentError("the block was prepared by another executor")
        if feeds is not None or fetch is not None:
            program = prepared.program
            fetched = program.fetch_names if fetch is None else fetch
            complete = prepared.block == 0 and has_matching_ops(program, "fetch", fetched, fetch_holder)
            if not complete or (feeds is not None and not has_matching_ops(program, "feed", feeds, feed_holder)):
                raise InvalidArgumentError(
                    "to be run with feeds or fetches, a prepared block needs feed and fetch ops; "
                    "add them with with_feed_fetch, or use Executor.run"
                )
        return self._run_block(prepared, scope, feeds, **run_options)

    def close(self) -> None:
        """Free the compiled regions and the engines' caches. Prepared blocks cannot be run afterwards."""
        self._runner.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def _create_block(
        self, program: Program, block: int, keep: Collection[str], gc: bool, overridden: Collection[str] = ()
    ) -> PreparedBlock:
        self._runner.check_open()
        return PreparedBlock(self._runner, program, block, keep, gc, overridden)

    def _run_block(
        self,
        prepared: PreparedBlock,
        scope: Scope | None,
        feeds: Mapping[str, Any] | None,
        *,
        start: int = 0,
        end: int | None = None,
        local_scope: bool = True,
        create_vars: bool = True,
        keep_kids: bool = False,
        convert: bool = False,
        layouts: Mapping[str, str] | None = None,
        deadline: float | None = None,
    ) -> dict[str, Any]:
        self._runner.check_open()
        in_place = not (local_scope and create_vars)
        if scope is None:
            scope = prepared.default_scope
        if in_place and scope.read_only:
            raise InvalidArgumentError("a run without a local scope needs a scope of the caller's that it may write")
        if create_vars:
            scope.add_weights(prepared.program)
        self.stats.track_root(scope.root)
        ops = prepared.get_range(start, end, is_scope_kept=in_place)
        context, values = prepared.bind_context(ops, scope, prepared.validate_feeds(feeds or {}, convert, layouts))

        state = RunState(prepared.gc_threshold, deadline)
        local = scope if in_place else scope.child()
        before = {name: local.variables.get(name) for name in ops.written & prepared.persistable}
        state.gc.write_variables(VariableTable(), local.variables.items())  # count what the scope already holds
        try:
            results = self._runner.run_in_scope(context, local, state, values, ops.fetches)
            if in_place:
                state.gc.free_variables(local.variables, ops.dead)
            local.move_to_root(name for name, value in before.items() if local.variables.get(name) is not value)
            return results
        finally:
            if not in_place:
                state.drop_scope(local)
            elif not keep_kids:
                state.dropped_scope_count += scope.count_descendants()
                scope.drop_children()
            self.stats.add_run(state)


class _PreparedCall:
    """A call of `Executor.run`, with the caller's program as it was then."""

    def __init__(self, source: Program, prepared: PreparedBlock) -> None:
        self.source, self.prepared = source, prepared

    def release(self) -> None:
        self.prepared.release()
