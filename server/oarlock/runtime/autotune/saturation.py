"""Detects that a model's concurrent runs occupy the cores, so that each should use only one."""

_HYSTERESIS_RUN_COUNT = (
    3  # under steady load, this many runs in a row may start alone, between a response and a request
)


class SaturationDetector:
    def __init__(self, core_count: int) -> None:
        self._min_other_run_count = max(core_count // 2, 1)  # on all cores, a run is about half as efficient as on one
        self._active_runs: set[object] = set()
        self._uncontended_run_count = _HYSTERESIS_RUN_COUNT

    def begin_run(self, run: object) -> bool:
        """Returns whether the cores are saturated."""
        is_contended = len(self._active_runs) >= self._min_other_run_count
        self._uncontended_run_count = 0 if is_contended else self._uncontended_run_count + 1
        self._active_runs.add(run)
        return self._uncontended_run_count <= _HYSTERESIS_RUN_COUNT

    def end_run(self, run: object) -> None:
        self._active_runs.discard(run)
