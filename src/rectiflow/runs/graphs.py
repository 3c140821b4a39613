"""A flow's sampler as one graph, from the source to the user's units, for any batch size."""

import copy
import io
from dataclasses import replace
from typing import Any

import torch
from torch import Tensor, nn

from rectiflow.errors import Failed, require
from rectiflow.extras import extra
from rectiflow.flows import Euler, FixedStep, Flow, Identity, ModelField, RungeKutta
from rectiflow.flows.needs import ODE

MAX_NFE = 1000


class Transport(nn.Module):
    """`Flow.transport` in float32."""

    def __init__(self, flow: Flow) -> None:
        super().__init__()
        sampler = flow.sampler
        require(
            not sampler.adaptive and {*sampler.needs} <= {*ODE},
            "A graph has fixed steps and no noise: choose a sampler such as euler or midpoint.",
        )
        require(
            flow.traits.continuous,
            "Categories and gaps are drawn at random, and a graph has no noise: use out=FOLDER.",
        )
        require(not flow.data.given, "A graph takes no given values: use out=FOLDER.")
        require(not flow.data.codec.operations, "A graph holds no autoencoder: use out=FOLDER.")
        require(not flow.sampling_path, "A graph keeps its scheduler: leave scheduler out.")
        self.model = copy.deepcopy(flow.model).cpu().eval().requires_grad_(False)
        self.model.autocast = False
        self.flow = replace(flow, model=self.model, batch_size=2**31)

    def forward(self, x0: Tensor, label: Tensor | None = None) -> Tensor:
        flow, condition = self.flow, {} if label is None else {"label": label}
        field, z, sampler = flow.field(condition), flow.origin.encode(x0), flow.sampler
        if isinstance(sampler, Euler | RungeKutta) and sampler.steps > 1 and not field.averages:
            return flow.data.decode(looped(sampler, field, z))
        return flow.data.decode(sampler(field, z))

    def example(self) -> dict[str, Tensor]:
        """Of no real record, since an exported program keeps its example."""
        flow, generator = self.flow, torch.Generator().manual_seed(0)
        z = self.model.space.noise((3, *flow.shape), generator)
        condition = self.model.conditioning.sample(3, generator)
        nfe = flow.solve(z[:1], {name: value[:1] for name, value in condition.items()})[1]
        require(nfe <= MAX_NFE, f"A graph holds at most {MAX_NFE:,} evaluations: use fewer steps.")
        return {
            "x0": z if isinstance(flow.origin.codec, Identity) else flow.origin.decode(z)
        } | condition


def looped(sampler: FixedStep, field: ModelField, z: Tensor) -> Tensor:
    """As a loop in the graph, since torch takes about a second for each evaluation written out.

    A step from t to t + h along v is one from 0 to 1 along h v(x, t + h s).
    """
    grid, model, condition = torch.tensor(sampler.grid(False)), field.model, field.condition or {}

    def step(i: Tensor, z: Tensor) -> tuple[Tensor, Tensor]:
        t, end = (grid.index_select(0, k[None]) for k in (i, i + 1))

        def unit(x: Tensor, s: Tensor) -> Tensor:
            return (end - t) * model(x, t + (end - t) * s, **condition)

        vars(unit)["space"] = field.space
        return i + 1, field.space.project(sampler.step(unit, z, 0, 1, None)).contiguous()

    _, z = torch.while_loop(lambda i, z: i < sampler.steps, step, (torch.tensor(0), z))
    return z


def traced(flow: Flow) -> tuple[torch.export.ExportedProgram, dict[str, Tensor]]:
    """The program, and its example inputs by name."""
    module = Transport(flow)
    inputs = module.example()
    shapes = [{0: torch.export.Dim.DYNAMIC} for _ in inputs]
    try:
        program = torch.export.export(module, (*inputs.values(),), dynamic_shapes=shapes)
    except Exception as error:
        raise Failed(
            f"torch cannot export this flow for any batch size: {str(error).splitlines()[0]} In"
            " your own parts, write x.shape[0] for len(x), and branch on no tensor's value."
        ) from error
    for part in program.graph_module.modules():
        for node in getattr(getattr(part, "graph", None), "nodes", ()):
            node.meta.pop("stack_trace", None)  # It would name the user's folders.
    return program, inputs


def as_pt2(program: torch.export.ExportedProgram, inputs: dict[str, Tensor]) -> bytes:
    torch.export.save(program, buffer := io.BytesIO())
    return buffer.getvalue()


def as_onnx(program: torch.export.ExportedProgram, inputs: dict[str, Tensor]) -> bytes:
    """It is run once, since onnxruntime lacks some operations, above all in float64."""
    runtime, names = (
        extra("onnxruntime", "onnx"),
        {"input_names": [*inputs], "output_names": ["x1"]},
    )
    try:
        made: Any = torch.onnx.export(program, verbose=False, **names)  # type: ignore[arg-type]
        graph = made.model.graph
        made.rename_axes({graph.inputs[0].shape[0].value: "n"})
        for part in (graph, *graph.all_nodes()):  # These would name the user's folders.
            part.metadata_props.clear()
        content = bytes(made.model_proto.SerializeToString())
        (quiet := runtime.SessionOptions()).log_severity_level = 3
        runtime.InferenceSession(content, quiet).run(
            None, {k: x.numpy() for k, x in inputs.items()}
        )
    except Exception as error:
        cause = str(error.__cause__ or error).splitlines()[0][:300]
        raise Failed(f"ONNX cannot run this flow ({cause}). Use out=FILE.pt2.") from error
    return content
