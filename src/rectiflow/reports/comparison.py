"""Comparing runs: find the settings that vary, pool the seeds, and rank what can be ranked."""

import re
from collections import defaultdict
from dataclasses import dataclass, field
from functools import cache
from pathlib import Path
from statistics import fmean
from typing import Any

from omegaconf import OmegaConf

from rectiflow.config.parts import leaves
from rectiflow.errors import Refused, require
from rectiflow.reports.names import HIGHER_IS_BETTER, NEVER_RANKED
from rectiflow.reports.statistics import Estimate
from rectiflow.reports.summary import Entry, describe, metric_names, round_label
from rectiflow.runs.folder import Run

# These change where or how fast a run goes, and not what it computes.
INCIDENTAL = re.compile(
    r"seed|metric|sweep|logger.*|hydra.*|\w+\.root|trainer\.(?!clip|precision|max_time).*"
)
BEST, NOISE = "*", "≈"


@dataclass
class Cell(Estimate):
    protocol: str = ""
    ranked: bool = True
    nfe: float | None = None


@dataclass
class Row:
    """One round of one setting, over its seeds."""

    setting: dict[str, str]
    round: str
    members: list[tuple[Run, Entry]] = field(default_factory=list)
    cells: dict[str, Cell] = field(default_factory=dict)
    last: bool = False


def find_runs(paths: list[Path]) -> tuple[list[Run], list[str]]:
    """The runs at or inside the paths, and a note on each that cannot be read."""
    runs, notes = {}, []
    for path in paths:
        folders = [path]
        if not (path / "config.yaml").exists():
            found = {file.parent for file in path.glob("*/**/results.json")}
            folders = [folder for folder in found if found.isdisjoint(folder.parents)]
        require(folders, f"{path} holds no runs. Give run folders or sweep folders.")
        for folder in sorted(folders, key=lambda f: (len(str(f)), f)):
            try:
                if (run := Run.open(folder)).results["rounds"]:
                    run.stages  # noqa: B018 (it checks the config)
                runs[folder.resolve()] = run
            except Refused as error:
                notes.append(f"{folder} is left out: {error}")
    return [*runs.values()], notes


def varying_settings(runs: list[Run]) -> list[dict[str, str]]:
    """For each run, the settings that tell it from the others.

    What the user typed always counts. Anything else counts only if it tells more runs apart, so
    that `path` is not followed by all that choosing a path brings with it.
    """
    settings: list[dict[str, Any]] = []
    typed: list[str] = []
    usual = next(filter(None, (run.results["data"] for run in runs)), None)
    for run in runs:
        results = run.results
        settings.append(results["choices"] | dict(leaves(OmegaConf.to_container(run.config))))
        typed += [override.split("=")[0].lstrip("+~") for override in results["overrides"]]
        settings[-1] |= {k: v for k, v in results["choices"].items() if v is not None}
        # One path may have held different data at different times.
        settings[-1]["data fingerprint"] = results["data"] or usual

    def distinct(keys: list[str]) -> int:
        return len({repr([setting.get(key) for key in keys]) for setting in settings})

    keys: list[str] = []
    for key in dict.fromkeys([*typed, *(key for setting in settings for key in setting)]):
        telling = distinct([key]) > 1 if key in typed else distinct([*keys, key]) > distinct(keys)
        if telling and not INCIDENTAL.fullmatch(key):
            keys.append(key)
    for key in typed:  # As in a sweep over trainer.devices, whose runs would else be repeats.
        if key.startswith("trainer.") and distinct([*keys, "seed", key]) > distinct(
            [*keys, "seed"]
        ):
            keys.append(key)
    return [{k: "–" if s.get(k) is None else str(s[k]) for k in keys} for s in settings]


def pool(runs: list[Run]) -> tuple[list[Row], list[str]]:
    """The rows of the comparison, and a note on each run that is not wholly in it."""
    rows: dict[tuple[str, str], Row] = {}
    notes = []
    for run, setting in zip(runs, varying_settings(runs), strict=True):
        results = run.results
        if results["status"] != "finished":
            reason = str(results["error"] or "Continue it with `rectiflow resume`.").splitlines()[0]
            state = results["status"] if results["error"] else "unfinished"
            notes.append(f"{run.path} ({results['name']}), {state}: {reason}")
        for entry in results["rounds"]:
            key = repr(setting), round_label(entry)
            row = rows.setdefault(key, Row(setting, key[1]))
            if any(other.config.seed == run.config.seed for other, _ in row.members):
                notes.append(f"{run.path} repeats a setting and seed: round {key[1]} is left out.")
                continue
            row.members.append((run, entry))
            row.last |= entry["name"] == run.stages[-1].name
    for row in rows.values():
        entries = {run.config.seed: entry for run, entry in row.members}
        row.cells["seconds"] = Cell({seed: entry["seconds"] for seed, entry in entries.items()})
        row.cells |= {name: pooled(entries, name) for name in metric_names(entries.values())}
    return [*rows.values()], notes


def pooled(entries: dict[int, Entry], name: str) -> Cell:
    entries = {seed: entry for seed, entry in entries.items() if name in entry["metrics"]}
    protocols = [entry["protocols"][name] for entry in entries.values()]
    # An adaptive sampler's count is a result, so it is no part of what must be equal.
    texts = {describe({k: v for k, v in p.items() if k != "nfe"}): None for p in protocols}
    return Cell(
        {seed: entry["metrics"][name] for seed, entry in entries.items()},
        " / ".join(texts),
        len(texts) == 1 and protocols[0].get("ranked", True),
        fmean(p["nfe"] for p in protocols) if "nfe" in protocols[0] else None,
    )


def marks(rows: list[Row], name: str) -> dict[int, str]:
    """The mark of each row's cell, by the row's id. Each protocol is a contest of its own.

    The best mean gets BEST if it beats every other beyond the noise. Otherwise it and those that
    it does not beat get NOISE.
    """
    contests: dict[str, dict[int, Cell]] = defaultdict(dict)
    for row in rows:
        if (cell := row.cells.get(name)) and cell.ranked and not NEVER_RANKED.fullmatch(name):
            contests[cell.protocol][id(row)] = cell
    found: dict[int, str] = {}
    for cells in contests.values():
        if len(cells) > 1 and all(cell.count > 1 for cell in cells.values()):
            pick = max if HIGHER_IS_BETTER.fullmatch(name) else min
            best = pick(cells.values(), key=lambda cell: cell.mean)
            level = [key for key, cell in cells.items() if not cell.differs_from(best)]
            found |= dict.fromkeys(level, BEST if len(level) == 1 else NOISE)
    return found


def sections(rows: list[Row]) -> dict[str, list[Row]]:
    """The rows that are ranked together: each round, and the last stages if those differ."""
    found = defaultdict(list)
    for row in sorted(rows, key=lambda row: (len(row.round), row.round)):
        found[f"Round {row.round}" if row.round.isdigit() else "Distilled"].append(row)
    if len({row.round for row in rows if row.last}) > 1:
        found["Last stages"] = [row for row in rows if row.last]
    return found


def long_form(rows: list[Row]) -> tuple[list[str], list[list[Any]]]:
    """The header, and one record for each setting, round and metric."""
    marked = cache(lambda round, name: marks([row for row in rows if row.round == round], name))
    words, records = {BEST: "best", NOISE: "within noise"}, []
    for row in rows:
        for name, cell in row.cells.items():
            mark = words.get(marked(row.round, name).get(id(row), ""))
            values = [cell.mean, cell.interval, cell.count, mark, cell.nfe, cell.protocol]
            records.append([*row.setting.values(), row.round, name, *values])
    fields = ["round", "metric", "mean", "ci95", "seeds", "mark", "nfe", "protocol"]
    return [*rows[0].setting, *fields], records
