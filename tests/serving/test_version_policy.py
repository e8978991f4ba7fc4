"""The next load or unload, from plain values. Strings stand for snapshots, which the policy only compares."""

from pathlib import Path

import pytest

from oarlock.serving.repository.scanner import FileSnapshot, FileStat
from oarlock.serving.repository.version_policy import (
    LoadVersion,
    UnloadVersion,
    VersionState,
    choose_next_action,
    find_partly_replaced_directories,
    track_partial_update,
)

NOW = 100.0
READY, FAILED = VersionState(True, "old"), VersionState(False, "old")
CASES = {
    "up to date": ({1: "old"}, {1: "old"}, {1: READY}, None),
    "stable change": ({1: "new"}, {1: "new"}, {1: READY}, LoadVersion(1)),
    "unstable change": ({1: "new"}, {1: "old"}, {1: READY}, None),
    "failed files are not retried": ({1: "old"}, {1: "old"}, {1: FAILED}, None),
    "newest first": ({1: "new", 2: "new"}, {1: "new", 2: "new"}, {}, LoadVersion(2)),
    "retry is not due": ({1: "old"}, {1: "old"}, {1: READY._replace(retry_at=NOW + 1)}, None),
    "retry is due": ({1: "old"}, {1: "old"}, {1: READY._replace(retry_at=NOW)}, LoadVersion(1)),
    "missing from one scan": ({}, {1: "old"}, {1: READY}, None),
    "model removed": ({}, {}, {1: READY}, UnloadVersion(1)),
    "load before unload": ({2: "new"}, {2: "new"}, {1: READY}, LoadVersion(2)),
    "last ready version stays": ({2: "old"}, {2: "old"}, {1: READY, 2: FAILED}, None),
    "replacement is ready": ({2: "old"}, {2: "old"}, {1: READY, 2: READY}, UnloadVersion(1)),
    "failed version removed": ({2: "old"}, {2: "old"}, {1: FAILED, 2: FAILED}, UnloadVersion(1)),
}


@pytest.mark.parametrize(("current_scan", "previous_scan", "states", "expected"), CASES.values(), ids=CASES)
def test_next_action(current_scan, previous_scan, states, expected):
    action = choose_next_action(current_scan, previous_scan, states, None, NOW)
    assert (type(action), action) == (type(expected), expected)


@pytest.mark.parametrize(
    ("states", "expected"),
    [({3: READY}, None), ({3: FAILED}, LoadVersion(2)), ({3: READY, 2: READY}, UnloadVersion(2))],
)
def test_max_version_count_counts_only_ready_versions(states, expected):
    scan = dict.fromkeys((1, 2, 3), "old")
    action = choose_next_action(scan, scan, states, 1, NOW)
    assert (type(action), action) == (type(expected), expected)


@pytest.mark.parametrize(
    ("changed_names", "is_partial"),
    [
        ({"weights"}, True),
        ({"program", "oarlock.yaml"}, True),
        ({"program", "weights"}, False),
        ({"oarlock.yaml"}, False),
    ],
)
def test_update_is_partial_if_only_some_model_files_changed(changed_names, is_partial):
    def make_snapshot(changed_names):
        files = [FileStat(name, 1, 1, name in changed_names, 1) for name in ("program", "weights", "oarlock.yaml")]
        return FileSnapshot("m", 1, Path("m"), Path("m"), files=tuple(files))

    assert find_partly_replaced_directories(make_snapshot(()), make_snapshot(changed_names)) == [Path("m")] * is_partial


def test_growing_temporary_file_restarts_partial_update_timeout():
    update = track_partial_update(None, "new", ("8 bytes",), NOW)
    assert track_partial_update(update, "new", ("8 bytes",), NOW + 3).expires_at == NOW + 5
    assert track_partial_update(update, "new", ("9 bytes",), NOW + 3).expires_at == NOW + 8
