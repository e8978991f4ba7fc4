"""Graph rewrites that run once, at load. A pass is a set of rules, each for a chain of ops; see `rewrite`."""

from oarlock.passes.graph import Graph
from oarlock.passes.matcher import Chain, Declined
from oarlock.passes.pipeline import optimise, pass_names
from oarlock.passes.registry import PassReport, rewrite, whole_graph
from oarlock.program import Op

__all__ = ["Chain", "Declined", "Graph", "Op", "PassReport", "optimise", "pass_names", "rewrite", "whole_graph"]
