"""Write docs/ops.md, the table of supported ops, from the registry and the PIR rows."""

import argparse
import sys
from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path

from oarlock.formats.pir.ops import ROWS
from oarlock.ops.registry import CONTROL_FLOW_OPS, DefinitionVariant, OpDefinition, get_definitions
from oarlock.program import VarKind

PAGE_PATH = Path(__file__).resolve().parents[1] / "docs" / "ops.md"
PIR_CONTROL_FLOW = {"while": ["while"], "conditional_block": ["if"]}
INTRODUCTION = """\
# Supported ops

Oarlock runs {op_count} ops under the names that `.pdmodel` and `__model__` files use, and translates {pir_op_count} PIR
ops into them. A program with any other op, or with an attribute that its op does not handle, is rejected at load, and
the error lists every such op.

An op that runs in the **graph** is compiled with adjacent ops into one engine call. An op that runs on the **host** is
a NumPy kernel between two such calls, and the **executor** itself runs control flow. A qualifier in parentheses limits
a definition to that kind of input; "dynamic rank" means that the output rank depends on run-time sizes. A PIR op's
in-place form, whose name ends in `_`, is also supported.

These are the known differences from Paddle:

- Random ops have Paddle's distributions, but not its random number sequence.
- A fractional pool without `random_u` uses 0.5, where Paddle samples a random value.
- Where an input holds NaN or infinity, a maximum, minimum, `clip`, `relu`, `gelu` or `log_softmax` may not return NaN
  in the same elements. With NaN, `argmin` and `argmax` may return a different index.
- A program saved in bfloat16 runs in float32.
- In `generate_proposals`, boxes with equal scores may be in a different order.

`scripts/generate_op_table.py` generates this page.
"""
TABLE_HEADER = "| Op | PIR names | Runs in |\n|---|---|---|"


def get_family_title(definition: OpDefinition) -> str:
    path = definition.function.__module__.partition(".families.")[2]
    return path.replace(".", ": ").replace("_", " ").capitalize()


def format_execution_mode(variant: DefinitionVariant, definition: OpDefinition) -> str:
    mode = "host" if definition.is_host else "graph"
    return mode if variant is VarKind.TENSOR else f"{mode} ({getattr(variant, 'value', variant)})"


def format_row(op_type: str, pir_names: list[str], execution_modes: str) -> str:
    return f"| `{op_type}` | {', '.join(f'`{name}`' for name in sorted(pir_names))} | {execution_modes} |"


def generate_sections() -> Iterator[str]:
    pir_names_by_op = defaultdict(list)
    for name, pir_row in ROWS.items():
        pir_names_by_op[pir_row.type].append(name)
    rows_by_family = defaultdict(list)
    rows_by_family["Control"] = [
        format_row(name, PIR_CONTROL_FLOW.get(name, []), "executor") for name in sorted(CONTROL_FLOW_OPS)
    ]
    for op_type, variants in sorted(get_definitions().items()):
        sorted_variants = sorted(variants.items(), key=lambda item: (item[0] is not VarKind.TENSOR, str(item[0])))
        execution_modes = ", ".join(format_execution_mode(*item) for item in sorted_variants)
        rows_by_family[get_family_title(sorted_variants[0][1])].append(
            format_row(op_type, pir_names_by_op[op_type], execution_modes)
        )
    pir_op_count = sum(len(pir_names_by_op[op_type]) for op_type in get_definitions()) + len(PIR_CONTROL_FLOW)
    yield INTRODUCTION.format(op_count=len(get_definitions()) + len(CONTROL_FLOW_OPS), pir_op_count=pir_op_count)
    for family, rows in sorted(rows_by_family.items()):
        yield "\n".join([f"## {family}", "", TABLE_HEADER, *rows, ""])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--check", action="store_true", help="write nothing, and fail if the page is out of date")
    page = "\n".join(generate_sections())
    if not parser.parse_args().check:
        PAGE_PATH.write_text(page, encoding="utf-8")
    elif not PAGE_PATH.exists() or PAGE_PATH.read_text(encoding="utf-8") != page:
        sys.exit("docs/ops.md is out of date; run scripts/generate_op_table.py")


if __name__ == "__main__":
    main()
