"""An entry of the tables in `ops/`, which map PIR ops to ProgramDesc ops."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any, Protocol

from oarlock.program import Op, Var

IGNORED_SLOT = "_"


class VariableTable(Protocol):
    """The translator's methods that a row's `then` callback may call."""

    def get_declaration(self, name: str) -> Var: ...

    def add_temporary(self, like: Var) -> str: ...


OpRewrite = Callable[[Op, VariableTable], list[Op] | None]


@dataclass(frozen=True)
class Row:
    """`Row("pool2d", "X @ksize[]")` maps the op's first operand to slot `X`, and its second to list attribute `ksize`.

    `inputs` and `outputs` name the slot of each operand and result, in order. `@name` is a numeric attribute and
    `@name[]` a list attribute: a constant operand becomes the attribute, and any other becomes an input slot of that
    name. `_` is ignored. Older files may omit trailing operands and results.

    `attrs` lists `pir_name>legacy_name` for each renamed attribute and `-name` for each dropped one; the others keep
    their names. `add` holds attributes that are implicit in PIR. `then` modifies the translated op, or returns ops that
    replace it.

    The in-place form of an op, whose name ends in `_`, shares its row. Its first result overwrites the operand at index
    `mutated_index`.
    """

    type: str
    inputs: str = "X"
    outputs: str = "Out"
    attrs: str = ""
    add: Mapping[str, Any] = field(default_factory=dict)
    then: OpRewrite | None = None
    mutated_index: int | None = 0

    def translate_attrs(self, pir_attrs: Mapping[str, Any]) -> dict[str, Any]:
        attrs = {name: list(value) if isinstance(value, list) else value for name, value in self.add.items()}
        attrs.update(pir_attrs)
        for rule in self.attrs.split():
            pir_name, _, legacy_name = rule.removeprefix("-").partition(">")
            value = attrs.pop(pir_name, None)
            if legacy_name and value is not None:
                attrs[legacy_name] = value
        return attrs


def make_same_name_rows(names: str, inputs: str = "X", outputs: str = "Out", **fields: Any) -> dict[str, Row]:
    """Rows for ops that have the same name in both formats, and share one signature."""
    return {name: Row(name, inputs, outputs, **fields) for name in names.split()}
