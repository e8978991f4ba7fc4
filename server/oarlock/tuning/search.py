"""Finds the layers that must stay in float32.

Rounding in different layers adds independent noise, so the output error of a set of layers is about the sum of their
errors. Layers are therefore ranked by error per unit of cost, and the longest passing prefix of that ranking is used.
"""

from collections.abc import Callable, Mapping, Sequence

LayerNames = Sequence[str]

_MAX_PROBE_COUNT = 32  # each probe compiles the model


def rank_layer_groups(costs: Mapping[str, float], measure_error: Callable[[LayerNames], float]) -> list[LayerNames]:
    """Groups of adjacent layers, by ascending error per cost. The group with the largest error is bisected repeatedly.

    The probes thus isolate the sensitive layers. The others stay in long groups, which need few precision conversions.
    """
    errors = {tuple(costs): 0.0}
    for _ in range(_MAX_PROBE_COUNT // 2):
        divisible_groups = [group for group in errors if len(group) > 1]
        if not divisible_groups:
            break
        group = max(divisible_groups, key=errors.__getitem__)
        del errors[group]
        errors |= {half: measure_error(half) for half in (group[: len(group) // 2], group[len(group) // 2 :])}
    error_per_cost = {group: error / sum(costs[name] for name in group) for group, error in errors.items()}
    return sorted(error_per_cost, key=lambda group: error_per_cost[tuple(group)])


def find_longest_passing_prefix(ranking: Sequence[LayerNames], is_passing: Callable[[LayerNames], bool]) -> LayerNames:
    """A binary search, which assumes that the whole of `ranking` fails."""

    def get_prefix(group_count: int) -> LayerNames:
        return [name for group in ranking[:group_count] for name in group]

    passing_count, failing_count = 0, len(ranking)
    while failing_count - passing_count > 1:
        middle = (passing_count + failing_count) // 2
        if is_passing(get_prefix(middle)):
            passing_count = middle
        else:
            failing_count = middle
    return get_prefix(passing_count)
