"""Selects the passes, and runs them in order."""

import importlib
import logging
import pkgutil
import time
from collections.abc import Collection, Iterable

from oarlock.passes import rules
from oarlock.passes.graph import Graph
from oarlock.passes.registry import PASSES, PassReport
from oarlock_client.errors import InvalidArgumentError, ModelLoadError, OarlockError

for _module in pkgutil.iter_modules(rules.__path__, f"{rules.__name__}."):
    importlib.import_module(_module.name)

log = logging.getLogger("oarlock.passes")

PLACEMENT_PASS = "mkldnn_placement_pass"
CONV_ACTIVATION_PASSES = tuple(
    f"conv_{activation}_mkldnn_fuse_pass" for activation in ("relu", "leaky_relu", "relu6", "swish", "hard_swish")
)
PASS_GROUPS = {"conv_activation_mkldnn_fuse_pass": CONV_ACTIVATION_PASSES}

# The passes of a stage create matches for each other, so a stage repeats until none of them changes anything.
# User-registered passes form a stage between these two lists.
_SIMPLIFICATION_STAGES = [
    ("embedding_bag_fuse_pass",),
    ("branch_select_pass",),
    ("identity_removal_pass",),
    ("constant_folding_pass",),
    ("conv_bias_fuse_pass", "conv_bn_fuse_pass", "conv_affine_fuse_pass"),
    ("affine_conv_fuse_pass",),
    ("conv_conv_fuse_pass", "upsample_conv_fuse_pass", "deconv_pair_fuse_pass"),
    ("fc_fuse_pass",),
    ("fc_gru_fuse_pass", "fc_lstm_fuse_pass"),
    ("loop_invariant_pass",),
]
_PLACEMENT_STAGES = [
    ("dead_code_elimination_pass",),
    (PLACEMENT_PASS,),
    CONV_ACTIVATION_PASSES,
    ("fc_mkldnn_pass",),
    ("interpolate_mkldnn_pass",),
    ("int8_mkldnn_pass",),
]
_MAX_STAGE_ITERATIONS = 100  # far above any real chain's length; stops two rules that undo each other


def _list_stages() -> list[tuple[str, ...]]:
    built_in = {name for stage in (*_SIMPLIFICATION_STAGES, *_PLACEMENT_STAGES) for name in stage}
    return [*_SIMPLIFICATION_STAGES, tuple(name for name in PASSES if name not in built_in), *_PLACEMENT_STAGES]


def pass_names() -> list[str]:
    """Every registered pass, in execution order."""
    return [name for stage in _list_stages() for name in stage]


def select_passes(passes: bool | Collection[str], disabled: Collection[str] = ()) -> set[str]:
    """The placement pass selects the engine, so it runs unless `disabled` names it."""
    selected = set(pass_names()) if passes is True else {PLACEMENT_PASS, *_expand_groups(passes or ())}
    return selected - _expand_groups(disabled)


def _expand_groups(names: Iterable[str]) -> set[str]:
    if isinstance(names, str):
        raise InvalidArgumentError(f"pass names must be given in a list, got the string {names!r}")
    expanded = {member for name in names for member in PASS_GROUPS.get(name, (name,))}
    if unknown := sorted(expanded - PASSES.keys()):
        raise InvalidArgumentError(
            f"unknown pass {unknown[0]!r}; expected one of {', '.join([*pass_names(), *PASS_GROUPS])}"
        )
    return expanded


def optimise(graph: Graph, selected: Collection[str]) -> list[PassReport]:
    """Run the selected passes over the graph's program, in place."""
    reports = []
    for stage in _list_stages():
        stage_reports = [PassReport(name) for name in stage if name in selected]
        for _ in range(_MAX_STAGE_ITERATIONS):
            if not sum(_run_pass(graph, report) for report in stage_reports):
                break
        reports += stage_reports
    graph.commit_replacements()
    for report in reports:
        if report.rewrites:
            log.info("%s made %d rewrites in %.1f ms", report.name, report.rewrites, report.seconds * 1e3)
    return reports


def _run_pass(graph: Graph, report: PassReport) -> int:
    started = time.perf_counter()
    report.declined.clear()  # only the last iteration's declined matches stay unfused
    try:
        rewrite_count = sum(transform(graph, report.declined) for transform in PASSES[report.name])
    except (OarlockError, ArithmeticError, AttributeError, LookupError, TypeError, ValueError) as error:
        raise ModelLoadError(f"{report.name} failed: {error}") from error
    report.rewrites += rewrite_count
    report.removed += graph.removed_labels
    graph.removed_labels.clear()
    report.seconds += time.perf_counter() - started
    return rewrite_count
