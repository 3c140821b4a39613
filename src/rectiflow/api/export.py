"""A model to share or deploy, with no training records in it."""

from dataclasses import replace
from os import PathLike
from pathlib import Path

from rectiflow.api.overrides import flag, sampling_config, under
from rectiflow.errors import require
from rectiflow.extras import extra
from rectiflow.files import printable, write
from rectiflow.flows import Flow
from rectiflow.progress import note
from rectiflow.reports.model_card import model_card
from rectiflow.reports.summary import Entry
from rectiflow.runs.assembly import load_flow
from rectiflow.runs.folder import Run
from rectiflow.runs.graphs import as_onnx, as_pt2, traced
from rectiflow.runs.trust import require_free

GRAPHS = {".pt2": as_pt2, ".onnx": as_onnx}


def export(flow: Flow, out: str | PathLike[str]) -> None:
    """Write a folder with a model card that `load` opens, or a .pt2 or .onnx file.

    A file holds the sampler as a graph. It maps `x0` of shape (n, ...), and for a conditional
    model `label` of shape (n,), to what `flow.transport` gives in float32.
    """
    write_export(flow, Path(out).expanduser(), None)


def write_export(flow: Flow, out: Path, entry: Entry | None) -> None:
    suffix = out.suffix.lower()
    require_free(out, [])
    if suffix not in GRAPHS:
        require(not suffix[1:].isalpha(), "out= is a folder, a .pt2 file or an .onnx file.")
        flow.save(out)
        write(out / "README.md", model_card(flow, entry))
        return note(f"Wrote {printable(out)}. Open it with rectiflow.load.")
    if suffix == ".onnx":
        extra("onnxscript", "onnx")
    program, inputs = traced(flow)
    write(out, GRAPHS[suffix](program, inputs))
    described = (
        f"{name} ({', '.join(['n', *map(str, x.shape[1:])])}) of {str(x.dtype)[6:]}"
        for name, x in inputs.items()
    )
    note(f"Wrote {printable(out)}. It takes {' and '.join(described)}.")


def export_run(folder: Path, overrides: dict[str, str]) -> None:
    run = Run.open(folder, flag(overrides, "trust"))
    stage, out = run.trained_stage(overrides.pop("round", None)), overrides.pop("out", "")
    require(out, "Say where to: out=FOLDER, out=FILE.pt2 or out=FILE.onnx.")
    require_free(Path(out).expanduser(), run.inputs)
    config = sampling_config(run, stage, overrides, ["trainer.devices"], ["round", "out", "trust"])
    flow = load_flow(run := replace(run, config=config), stage)
    if "guidance" in overrides:  # A stage that holds its guidance or its steps takes no others.
        flow.traits.guidance_left(config.guidance, flow.model.conditioning.blank())
    if stage.distilled_steps and any(under(key, ["sampler"]) for key in overrides):
        flow.traits.check_sampler(run.build(run.settings.sampler, offer={"path": flow.model.path}))
    entry = next((e for e in run.results["rounds"] if e["name"] == stage.name), None)
    write_export(flow, Path(out).expanduser(), entry)
