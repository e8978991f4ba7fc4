"""Cases, and the test that holds Oarlock to Paddle's answer for each."""

import ast
import re
import textwrap
import zlib

import pytest

import oarlock
from oarlock_client import OarlockError
from tests.oracle.inputs import Layer, as_input
from tests.oracle.paddles import PADDLES, as_tensor
from tests.support.answers import assert_same_answers, in_order

ENGINES = ("onednn", "onnxruntime")


class Case:
    def __init__(self, recipe, inputs, *, id, only, refused, check):
        self.recipe, self.inputs, self.refused = recipe, inputs, refused
        self.id = re.sub(r"\s+", " ", id).strip()[:110]
        self.spellings = [only] if only else list(PADDLES)
        self.check = check or assert_same_answers

    def export(self, spelling):
        """Returns {"static" or "dynamic": (model folder, feeds, Paddle's outputs)}."""
        values = {name: as_input(value).realise(name) for name, value in self.inputs.items()}
        folder, results = PADDLES[spelling].cached("export:export", self.recipe, values, run=not self.refused)
        return {
            declared: (
                folder / declared,
                {name: as_tensor(values[name]["data"], values[name]["lod"]) for name in feed_names},
                [as_tensor(*output) for output in outputs],
            )
            for declared, (feed_names, outputs) in results.items()
        }

    def settings(self, spelling, declarations):
        """(declaration, engine, passes) of each run. Together the spellings put each declaration on each engine."""
        draw = zlib.crc32(self.id.encode())
        turn = self.spellings.index(spelling)
        shared_out = len(self.spellings) == 2 and len(declarations) == 2
        for row, declared in enumerate(declarations):
            for column, engine in enumerate(ENGINES):
                if not shared_out or (draw + turn + row + column) % 2:
                    yield declared, engine, bool((draw // 2 + row + (0 if shared_out else column)) % 2)

    def verify(self, spelling):
        __tracebackhide__ = True
        exports = self.export(spelling)
        for declared, engine, passes in self.settings(spelling, list(exports)):
            folder, feeds, expected = exports[declared]
            try:
                if self.refused:
                    with pytest.raises(OarlockError, match=self.refused):
                        _run(folder, feeds, engine, passes)
                else:
                    self.check(_run(folder, feeds, engine, passes), expected)
            except BaseException as error:
                error.add_note(f"{declared} dimensions, engine={engine}, passes={passes}, model in {folder}")
                raise


class Api(Case):
    """Python source, as an expression or as statements that end in one or in `return`."""

    def __init__(self, source, /, *, only=None, refused=None, check=None, id=None, jit=None, **inputs):
        tree = ast.parse(textwrap.dedent(source).strip())
        layers = {name: value.source for name, value in inputs.items() if isinstance(value, Layer)}
        id = id or " ".join([*layers.values(), source])
        if isinstance(tree.body[-1], ast.Expr):
            tree.body[-1] = ast.Return(tree.body[-1].value)
        traced = bool(layers) or any(map(_needs_to_static, ast.walk(tree))) if jit is None else jit
        recipe = {"kind": "traced" if traced else "static", "body": ast.unparse(tree), "layers": layers}
        tensors = {name: value for name, value in inputs.items() if name not in layers}
        super().__init__(recipe, tensors, id=id, only=only, refused=refused, check=check)


class Raw(Case):
    """One legacy op. `outputs` and `unfetched` list slots, or map each to its number of variables."""

    def __init__(
        self,
        op_type,
        inputs,
        /,
        outputs=("Out",),
        *,
        unfetched=(),
        refused=None,
        check=None,
        id=None,
        only=None,
        **attrs,
    ):
        tensors, slots = {}, {}
        for slot, given in inputs.items():
            named = {f"{slot}_{i}": each for i, each in enumerate(given)} if isinstance(given, list) else {slot: given}
            tensors |= named
            slots[slot] = list(named)
        recipe = {
            "kind": "raw",
            "type": op_type,
            "slots": slots,
            "outputs": outputs,
            "unfetched": unfetched,
            "attrs": attrs,
        }
        id = id or " ".join([op_type, *(f"{name}={value}" for name, value in attrs.items())])
        super().__init__(recipe, tensors, id=id, only="legacy", refused=refused, check=check)


def against_paddle(cases):
    """A test function with one item for each spelling of each case."""
    items = [(case, spelling) for case in cases for spelling in case.spellings]

    @pytest.mark.parametrize(("case", "spelling"), items, ids=[f"{case.id}-{spelling}" for case, spelling in items])
    def test(case, spelling):
        case.verify(spelling)

    test.oracle_items = items
    return test


def _run(folder, feeds, engine, passes):
    model = oarlock.load(folder, engine=engine, passes=passes, threads=1, warm_up=False)
    return in_order(model.run(feeds))


def _needs_to_static(node):
    assigns_item = isinstance(node, ast.Subscript) and isinstance(node.ctx, ast.Store)
    return assigns_item or isinstance(node, ast.If | ast.While | ast.For)
