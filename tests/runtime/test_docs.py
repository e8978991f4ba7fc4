"""The examples in the manual run as written, its links resolve, and its lists are complete."""

import os
import re
import subprocess
import sys
from pathlib import Path

import pytest

from oarlock.passes import pass_names
from oarlock.runtime import Options
from oarlock.serving.servables import TensorSettings
from oarlock.serving.settings import Settings
from tests.support.data import REPOSITORY

DOCS = REPOSITORY / "docs"


@pytest.mark.parametrize("page", ["library.md", "passes.md", "tools.md"])
def test_examples_run(page, tmp_path):
    """A page's Python blocks are one script, which runs before its shell blocks."""
    text = (DOCS / page).read_text()
    (tmp_path / "examples").symlink_to(REPOSITORY / "examples")
    environment = os.environ | {"PATH": f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"}
    scripts = {kind: "\n".join(re.findall(rf"^```{kind}\n(.*?)^```", text, re.S | re.M)) for kind in ("python", "sh")}
    assert any(scripts.values())
    for command in ([sys.executable, "-c", scripts["python"]], ["sh", "-ec", scripts["sh"]]):
        subprocess.run(command, cwd=tmp_path, env=environment, check=True)


@pytest.mark.parametrize("page", [REPOSITORY / "README.md", *sorted(DOCS.glob("*.md"))], ids=lambda page: page.name)
def test_links_resolve_to_file_and_heading(page):
    for file, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", page.read_text()):
        target = page.parent / file if file else page
        assert target.exists(), file
        if anchor:
            headings = re.findall(r"^#+ (.*)", target.read_text().lower(), re.M)
            assert anchor in [re.sub(r"[^\w -]", "", heading).replace(" ", "-") for heading in headings], file


def test_every_setting_is_described():
    text = (DOCS / "settings.md").read_text()
    options = [f"`--{name.replace('_', '-')}`" for name in Settings.model_fields if name not in ("paths", "plugins")]
    keys = [f"`{name}`" for name in (*Options.__dataclass_fields__, *TensorSettings.model_fields)]
    assert [name for name in options + keys if name not in text] == []


def test_every_pass_is_described():
    text = (DOCS / "passes.md").read_text()
    assert [name for name in pass_names() if f"`{name}`" not in text] == []
