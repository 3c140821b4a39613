"""The docs' `bash` and `python` blocks, run page by page. `sh` blocks need more than a test has."""

import json
import re
import runpy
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


def test_the_api_page_is_that_of_the_docstrings():
    page = runpy.run_path(str(ROOT / "docs/make_api.py"))["page"]()
    assert page == (ROOT / "docs/api.md").read_text("utf-8"), "Run python docs/make_api.py"


@pytest.mark.parametrize(
    ("name", "printed"),
    [
        ("reflow", r"Round 1: [12]\.\d+\nRound 2: 0\.0\d+\n$"),
        ("posterior", r"(19\.[7-9]|20\.[0-2])\d ± 0\.\d+\n$"),
    ],
    ids=["reflow", "posterior"],
)
def test_a_notebook_shows_what_it_says(name, printed, capsys):
    scope = {}
    for cell in json.loads((ROOT / f"examples/{name}.ipynb").read_text("utf-8"))["cells"]:
        if cell["cell_type"] == "code":
            exec("".join(cell["source"]), scope)
    assert re.search(printed, capsys.readouterr().out)
