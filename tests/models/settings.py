"""The four ways to load a model, and which of them `make test` has time for."""

import itertools

import pytest

import oarlock

SETTINGS = list(itertools.product(["onednn", "onnxruntime"], [True, False]))


def each_setting(names, is_quick=lambda name, engine, passes: True):
    """Parametrise `name`, `engine` and `passes`. What is not quick is marked slow."""
    items = [
        pytest.param(
            name,
            engine,
            passes,
            id=f"{name}-{engine}-{'passes' if passes else 'no_passes'}",
            marks=[] if is_quick(name, engine, passes) else [pytest.mark.slow],
        )
        for name in names
        for engine, passes in SETTINGS
    ]
    return pytest.mark.parametrize(("name", "engine", "passes"), items)


def load(folder, engine, passes=True):
    return oarlock.load(folder, engine=engine, passes=passes, warm_up=False)
