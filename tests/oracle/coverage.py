"""Which op types the oracle's cases exercise. The result is independent of which tests have run."""

import importlib

from oarlock.formats import read_program
from tests.support.data import REPOSITORY


def iterate_exported_models(spelling=None):
    """The directory of every exported model, except those of cases that expect an error."""
    for path in sorted((REPOSITORY / "tests").rglob("test_*.py")):
        if "against_paddle(" not in path.read_text(encoding="utf-8"):
            continue
        module = importlib.import_module(".".join(path.relative_to(REPOSITORY).with_suffix("").parts))
        for name, test in vars(module).items():
            for case, case_spelling in getattr(test, "oracle_items", ()) if name.startswith("test") else ():
                if spelling in (None, case_spelling) and not case.refused:
                    yield from (model_directory for model_directory, _, _ in case.export(case_spelling).values())


def exercised_ops(spelling=None):
    """Oarlock's op types in the models of one `spelling` ("legacy" or "pir"), or by default of both."""
    return {
        op.type
        for model_directory in iterate_exported_models(spelling)
        for op in read_program(model_directory, weights=False).walk()
    }
