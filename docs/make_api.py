"""Writes api.md from the docstrings: python docs/make_api.py"""

import inspect
from pathlib import Path
from pkgutil import resolve_name

import rectiflow

HEADER = "# Python API\n\nMade from the docstrings, by `python docs/make_api.py`. n counts points."
DATA = "table.TableFile table.ArrayFile folder.Folder named.MNIST named.CIFAR10 module.FlowData"
FLOW = "sample sample_table transport invert log_prob velocity between to save"


def entry(title, thing):
    def shown(p):
        plain = p.default is p.empty or isinstance(p.default, str | int | float | tuple | None)
        return p.replace(annotation=p.empty, default=p.default if plain else ...)

    parameters = [
        shown(p) for p in inspect.signature(thing).parameters.values() if p.name != "self"
    ]
    call = str(inspect.Signature(parameters)).replace("Ellipsis", "...")
    text, _, arguments = inspect.cleandoc(thing.__doc__ or "").partition("Args:\n")
    items = arguments.replace("\n        ", " ").splitlines()
    listed = "\n".join("- `{}`:{}".format(*line.strip().split(":", 1)) for line in items)
    return "\n\n".join(filter(None, [f"### {title}", f"`{title}{call}`", text.strip(), listed]))


def page():
    flow, parts = rectiflow.Flow, [HEADER, "## rectiflow"]
    parts += [entry(k, getattr(rectiflow, k)) for k in rectiflow.__all__[::-1] if k != "Flow"]
    parts += ["## Flow", inspect.cleandoc(flow.__doc__)]
    parts += [entry(f"flow.{name}", getattr(flow, name)) for name in FLOW.split()]
    for module in (rectiflow.networks, rectiflow.flows):
        parts.append(f"## {module.__name__}")
        for name in sorted(module.__all__):
            thing = getattr(module, name)
            own = getattr(thing, "__module__", "").startswith("rectiflow") and thing is not flow
            # A dataclass with no docstring gets its signature as one.
            if own and callable(thing) and not (thing.__doc__ or f"{name}(").startswith(f"{name}("):
                parts.append(entry(name, thing))
    parts.append("## rectiflow.data")
    parts += [entry(name, resolve_name(f"rectiflow.data.{name}")) for name in DATA.split()]
    return "\n\n".join(parts) + "\n"


if __name__ == "__main__":
    Path(__file__).with_name("api.md").write_text(page(), "utf-8")
