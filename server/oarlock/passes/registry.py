"""The registry of passes by name, and the report of a pass."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import TypeVar

from oarlock.passes.graph import Graph
from oarlock.passes.matcher import Chain, ChainRule, RuleResult

# A graph transform rewrites the graph, records its reasons for declining matches, and returns the rewrite count.
GraphTransform = Callable[[Graph, dict[str, str]], int]
RuleFunction = TypeVar("RuleFunction", bound=Callable[..., RuleResult])

PASSES: dict[str, list[GraphTransform]] = {}


@dataclass
class PassReport:
    name: str
    rewrites: int = 0
    seconds: float = 0.0
    declined: dict[str, str] = field(default_factory=dict)  # the reason, by the labels of the matched ops
    removed: list[str] = field(default_factory=list)  # the labels of the ops that the pass fused or removed


def rewrite(name: str, chain: Chain, versions: Mapping[str, int] = {}) -> Callable[[RuleFunction], RuleFunction]:
    """Add a rule to the pass `name`.

    The function receives the graph and the matched ops. It returns the op or ops that replace them, `Declined(reason)`,
    or None if the rule does not apply. It is called only if the intermediate values have no other use, and each op's
    saved version is at most its entry in `versions` (default 0).
    """

    def register(function: RuleFunction) -> RuleFunction:
        PASSES.setdefault(name, []).append(ChainRule(chain, function, versions).apply_to_graph)
        return function

    return register


def whole_graph(name: str) -> Callable[[GraphTransform], GraphTransform]:
    """Add a transform of the whole graph to the pass `name`, for rewrites that do not match a chain of ops."""

    def register(transform: GraphTransform) -> GraphTransform:
        PASSES.setdefault(name, []).append(transform)
        return transform

    return register
