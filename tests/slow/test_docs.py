"""The docs' `bash` and `python` blocks, run page by page. `sh` blocks need more than a test has."""

import re
import shlex
from pathlib import Path

import pytest
import yaml
from helpers import ROOT, TINY

from rectiflow.config.parts import leaves

pytestmark = pytest.mark.slow
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_commands_and_snippets_run_and_links_lead_somewhere(cli, page):
    text = page.read_text()
    Path("examples").symlink_to(ROOT / "examples")
    for language, block in re.findall(r"```(\w+)\n(.*?)```", text, re.DOTALL):
        if language == "python":
            exec(block, {})
        for line in block.splitlines() if language in ("bash", "sh") else []:
            program, *arguments = shlex.split(line, comments=True) or [""]
            if language == "bash":
                assert program == "rectiflow"
                cli(*arguments, *(TINY if arguments[0] == "train" and "--cfg" not in line else []))
            elif program == "rectiflow" and arguments[0] == "train":  # Too long to run: compose it.
                single = [a for a in arguments if a != "-m" and ("," not in a or "[" in a)]
                cli(*single, "--cfg", "job")
    for target in re.findall(r"\]\((?!https:)([^)#]+)", text):
        assert (page.parent / target).exists()


def test_the_reference_names_every_key():
    text = (ROOT / "docs/configuration.md").read_text()
    config = yaml.safe_load((ROOT / "conf/config.yaml").read_text())
    config["trainer"] = yaml.safe_load((ROOT / "conf/trainer/default.yaml").read_text())
    keys = [
        key for key, _ in leaves(config) if not key.startswith(("hydra", "defaults", "likelihood"))
    ]
    assert [key for key in keys if f"`{key}`" not in text and "_target_" not in key] == []
