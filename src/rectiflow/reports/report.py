"""report.html, and the self-contained page that comparisons share with it."""

import base64
from collections import defaultdict
from collections.abc import Iterable
from pathlib import Path
from typing import Any

from jinja2 import Environment, PackageLoader
from omegaconf import OmegaConf

from rectiflow.files import write
from rectiflow.reports.charts import Chart, Line, publish
from rectiflow.reports.curves import training_charts
from rectiflow.reports.names import Names
from rectiflow.reports.summary import (
    Entry,
    describe,
    metric_names,
    number,
    quality_names,
    round_label,
    summary,
)
from rectiflow.runs.folder import Run

PICTURES = {
    "trajectories": "trajectories",
    "samples_1": "1 step",
    "samples_2": "2 steps",
    "samples_4": "4 steps",
    "samples_8": "8 steps",
    "samples_many": "many steps",
    "columns": "each column: real in grey, generated in blue",
    "spectrum": "each channel's spectrum: real in grey, generated in blue",
    "map": "generated places, over the real ones",
    "ranks": "the truth's rank among its samples: level if they are calibrated",
    "answers": "from the top: what was given, four samples, and the truth",
    "snapshots": "trajectories over the snapshots",
    "nearest": "samples over their nearest training images",
}


def data_url(png: bytes) -> str:
    return "data:image/png;base64," + base64.b64encode(png).decode()


def write_page(file: Path, charts: dict[str, Chart], **content: Any) -> None:
    environment = Environment(loader=PackageLoader("rectiflow.reports"), autoescape=True)
    environment.filters |= {"data_url": data_url, "width": lambda png: int.from_bytes(png[16:20])}
    write(file, environment.get_template("page.html").render(content, charts=publish(charts, file)))


def pictures_of(run: Run, entry: Entry, names: Iterable[str] = PICTURES) -> dict[str, bytes]:
    """Those that the entry lists. A link could lead to any file, so none is followed."""
    folder = run.path.resolve() / Path(entry["name"]).name
    files = {PICTURES[name]: folder / f"{name}.png" for name in names if name in entry["pictures"]}
    return {
        k: file.read_bytes()
        for k, file in files.items()
        if file.is_file() and file.resolve() == file
    }


def protocol_notes(entries: Iterable[Entry]) -> list[tuple[str, str]]:
    """Each distinct protocol, and the metrics that were taken under it."""
    users: dict[str, dict[str, None]] = defaultdict(dict)
    for entry in entries:
        for name, protocol in entry["protocols"].items():
            users[describe(protocol)][name] = None
    return [(", ".join(names), protocol) for protocol, names in users.items()]


def by_nfe(entry: Entry) -> list[str]:
    return [name for name in quality_names(entry["metrics"]) if "nfe" in entry["protocols"][name]]


def floor_of(entry: Entry) -> float | None:
    floors = [name for name in quality_names(entry["metrics"]) if name.endswith("_floor")]
    return entry["metrics"][floors[0]] if floors else None


def write_report(run: Run) -> None:
    results = run.results
    entries, charts, shown = results["rounds"], {}, Names()
    lines = [
        Line(
            shown(entry["name"]),
            [entry["protocols"][name]["nfe"] for name in names],
            [entry["metrics"][name] for name in names],
        )
        for entry in entries
        if (names := by_nfe(entry))
    ]
    if lines:
        quality = quality_names(metric_names(entries))[0].rsplit("_", 1)[0]
        charts["Quality against NFE"] = Chart(
            lines, "NFE", shown.metric(quality), floor_of(entries[0])
        )
    bends = {
        e["round"]: e["metrics"]["straightness"] for e in entries if "straightness" in e["metrics"]
    }
    if bends:
        line = Line("This run", [*bends], [*bends.values()])
        charts["Straightness by round"] = Chart([line], "Round", shown.metric("straightness"))
    charts |= training_charts({shown(entry["name"]): [(run, entry)] for entry in entries})
    header, rows = summary(entries)
    everything = [
        [name, *(number(e["metrics"].get(name)) for e in entries)] for name in metric_names(entries)
    ]
    write_page(
        run.file("report.html"),
        title=results["name"],
        tables={"": (header, [[*map(number, row)] for row in rows])},
        notes=[
            "Seconds add up pairs and training. The floor is real data against real data.",
            *(
                f"Round {round_label(e)} keeps the weights of step {e['kept_step']:,}, where its"
                " validation loss was lowest."
                for e in entries
                if e.get("kept_step", e["steps"]) != e["steps"]
            ),
        ],
        charts=charts,
        gallery={e["name"].replace("_", " "): pictures_of(run, e) for e in entries},
        details={"All metrics": (["metric", *map(round_label, entries)], everything)},
        protocols=protocol_notes(entries),
        config=OmegaConf.to_yaml(run.config),
    )
