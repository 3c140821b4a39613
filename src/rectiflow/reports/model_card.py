"""The README.md of an exported folder. It names no file, and shows no record."""

from tabulate import tabulate

from rectiflow.flows import Flow
from rectiflow.flows.codecs import name_of
from rectiflow.reports.names import Names
from rectiflow.reports.summary import Entry, describe, headline, number
from rectiflow.reports.text import markdown_text

USE = """\
## Use

```python
import rectiflow

flow = rectiflow.load("FOLDER")
x = flow.{call}
```

## What it holds

The weights, the settings of its parts, and each column's name, range, quantiles and
categories. It holds no training records, though any trained model can come to reproduce some.
"""


def public(protocol: dict[str, object]) -> dict[str, object]:
    """A loss's problem quotes the source's settings, with its path."""
    return {key: value for key, value in protocol.items() if key != "problem"}


def model_card(flow: Flow, entry: Entry | None) -> str:
    """`entry` is the stage's in results.json."""
    model, data, k = flow.model, flow.data, flow.traits.distilled_steps
    count = sum(weight.numel() for weight in model.network.parameters())
    facts = {
        "Data": f"{'Images' if data.codec.images else 'Points'} of shape {(*data.value_shape,)}",
        "Columns": ", ".join(data.columns),
        "Classes": ", ".join(data.classes) if model.conditioning.blank() != {} else "",
        "Given": ", ".join(c["name"] for c in getattr(data.given, "schema", ()))
        or ("An image" if data.given else ""),
        "Times": ", ".join(f"{time:g}" for time in data.times),
        "Source": "Other data" if flow.source_data else "Noise",
        "Autoencoder, to bring": getattr(data.codec.shared(), "name", ""),
        "Network": f"{type(model.network).__name__}, {count:,} parameters",
        "Path": f"{type(model.path).__name__}, {type(model.path.scheduler).__name__}",
        "Sampler": f"Distilled to {k} Euler step(s)" if k else type(flow.sampler).__name__,
    }
    parts = [data.codec, model.network, model.path, model.path.scheduler, model.space, flow.sampler]
    foreign = [name for part in parts if not (name := name_of(type(part))).startswith("rectiflow.")]
    facts["Code to bring, and load with trust=True"] = ", ".join(foreign)
    tables = {}
    if entry:
        facts["Training"] = f"{Names()(entry['name'])}, {entry['steps']:,} steps"
        rows = [
            [name, number(entry["metrics"][name]), describe(public(entry["protocols"][name]))]
            for name in headline(entry["metrics"])
        ]
        tables["## Scores, as the run measured them"] = ["Metric", "Value", "Protocol"], rows
    tables = {
        "# A flow-matching model": (["", ""], [[*fact] for fact in facts.items() if fact[1]])
    } | tables
    sections = [
        f"{title}\n\n"
        + tabulate(
            [[*map(markdown_text, r)] for r in rows], header, "github", disable_numparse=True
        )
        for title, (header, rows) in tables.items()
    ]
    call = "sample(100, given=...)" if data.given else "sample(100)"
    use = USE.format(call="transport(x0)" if flow.source_data else call)
    return "\n\n".join(["---\nlibrary_name: rectiflow\ntags: [flow-matching]\n---", *sections, use])
