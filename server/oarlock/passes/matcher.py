"""Finds chains of ops and applies a rule to each."""

from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from oarlock.passes.graph import Graph
from oarlock.program import Op


class Declined(NamedTuple):
    """The reason why a rule did not rewrite a match."""

    reason: str


class Chain:
    """Ops that each read the first output of the previous one. A link is an op type, or a collection of op types."""

    def __init__(self, *links: str | Collection[str]) -> None:
        self.links = [{link} if isinstance(link, str) else set(link) for link in links]

    def find_matches(self, graph: Graph, head: Op, depth: int = 0) -> Iterator[tuple[Op, ...]]:
        if head.type not in self.links[depth]:
            return
        if depth + 1 == len(self.links):
            yield (head,)
            return
        for name in head.output_names[:1]:
            for reader in graph.readers(name):
                yield from ((head, *rest) for rest in self.find_matches(graph, reader, depth + 1))


RuleResult = Op | Sequence[Op] | Declined | None


@dataclass(frozen=True)
class ChainRule:
    chain: Chain
    function: Callable[..., RuleResult]
    versions: Mapping[str, int]

    def apply_to_graph(self, graph: Graph, declined: dict[str, str]) -> int:
        """Rewrite every match once, and return the rewrite count. Reasons for declined matches go into `declined`."""
        rewrite_count = 0
        for head in graph.ops:
            for match in self.chain.find_matches(graph, head) if head in graph.block_by_op else ():
                result = self._check_preconditions(graph, match) or self.function(graph, *match)
                if isinstance(result, Declined):
                    declined[" + ".join(op.label for op in match)] = result.reason
                elif result is not None:
                    graph.replace(match, [result] if isinstance(result, Op) else result)
                    rewrite_count += 1
                    break
        return rewrite_count

    def _check_preconditions(self, graph: Graph, match: Sequence[Op]) -> Declined | None:
        """Check the preconditions that all rewrites share, so that individual rules need not."""
        if version_mismatch := check_op_versions(graph, match, self.versions):
            return version_mismatch
        for op in match[:-1]:
            if graph.block_by_op[op] is not graph.block_by_op[match[-1]]:
                return Declined("the ops are in different blocks")
            intermediate, *other_outputs = op.output_names
            used_outputs = [name for name in other_outputs if graph.readers(name) or name in graph.kept]
            if used_outputs or not graph.has_single_use(intermediate):
                return Declined(f"{used_outputs[0] if used_outputs else intermediate} is fetched or read by another op")
            if unstable_inputs := [name for name in op.input_names if not graph.is_stable(name)]:
                return Declined(f"{unstable_inputs[0]} is written more than once")
        return None


def check_op_versions(graph: Graph, ops: Sequence[Op], versions: Mapping[str, int]) -> Declined | None:
    for op in ops:
        saved_version, max_version = graph.program.get_op_version(op.type), versions.get(op.type, 0)
        if saved_version > max_version:
            return Declined(f"{op.type} is at version {saved_version}; the pass supports versions up to {max_version}")
    return None
