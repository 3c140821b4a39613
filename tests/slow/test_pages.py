"""The HTML pages in a real browser."""

import os
import re
import shutil
import subprocess
from pathlib import Path

import pytest
from helpers import TINY

pytestmark = [
    pytest.mark.slow,
    pytest.mark.skipif(not shutil.which("chromium"), reason="no Chromium"),
]

FLAGS = ["--headless", "--disable-gpu", "--disable-quic", "--no-first-run", "--disable-sync"]
FLAGS += [
    "--disable-background-networking",
    "--disable-component-update",
    "--allow-file-access-from-files",
]
PROBE = """<iframe src="{}" width="1000" onload="
  const page = this.contentDocument, images = [...page.images];
  document.title = [images.length, images.filter(i => i.naturalWidth > 0).length,
    page.querySelectorAll('b').length,
    page.documentElement.scrollWidth <= 1000].join(' ')"></iframe>"""


def test_pages_show_every_picture_fit_the_window_and_keep_names_as_text(cli):
    named = "+note='<b>one</b>','<b>two</b>'"
    cli(
        "train",
        "-m",
        *TINY,
        named,
        "reflow.rounds=2",
        "callbacks.pictures.samples=64",
        "hydra.sweep.dir=s",
    )
    for page, pictures in [("s/0/report.html", 14), ("s/comparison.html", 25)]:
        Path("probe.html").write_text(PROBE.format(page))
        sandbox = ["--no-sandbox"] if os.geteuid() == 0 else []
        command = [
            "chromium",
            *FLAGS,
            *sandbox,
            f"--user-data-dir={Path('profile').resolve()}",
            "--dump-dom",
        ]
        dom = subprocess.run(
            [*command, Path("probe.html").resolve().as_uri()],
            capture_output=True,
            text=True,
            timeout=120,
        ).stdout
        assert re.search("<title>(.*)</title>", dom)[1] == f"{pictures} {pictures} 0 true"
        assert "&lt;b&gt;one" in Path(page).read_text()
