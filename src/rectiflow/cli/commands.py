"""The commands that start from stored runs. Each imports what it needs, so that it starts soon."""

from pathlib import Path

from rectiflow.errors import Refused, require


def split(arguments: list[str]) -> tuple[list[Path], dict[str, str]]:
    """Folders and overrides. A folder is told by existing, so its name may hold an equals sign."""
    folders = [a for a in arguments if "=" not in a or Path(a).is_dir()]
    for flag in [a for a in folders if a.startswith("-") and not Path(a).is_dir()]:
        raise Refused(f"Write options as KEY=VALUE, not {flag}. See --help.")
    pairs = (a.split("=", 1) for a in arguments if a not in folders)
    return [Path(a).expanduser() for a in folders], {key.lstrip("+"): value for key, value in pairs}


def one_folder(arguments: list[str]) -> tuple[Path, dict[str, str]]:
    folders, overrides = split(arguments)
    require(len(folders) == 1, "Give one run folder, then any KEY=VALUE options. See --help.")
    return folders[0], overrides


def train(arguments: list[str]) -> None:
    from rectiflow.cli.train import main

    main(arguments)


def resume(arguments: list[str]) -> None:
    from rectiflow.api.resume import resume
    from rectiflow.launch.job import print_summary
    from rectiflow.launch.slurm import requeueing

    folder, overrides = one_folder(arguments)
    if (folder / "sweep.json").exists():
        from rectiflow.cli.train import resume_sweep

        return resume_sweep(folder.resolve(), overrides)
    with requeueing():
        print_summary(resume(folder, overrides))


def sample(arguments: list[str]) -> None:
    from rectiflow.api.sample import sample

    sample(*one_folder(arguments))


def evaluate(arguments: list[str]) -> None:
    from rectiflow.api.evaluate import evaluate
    from rectiflow.launch.job import print_summary

    if result := evaluate(*one_folder(arguments)):
        print_summary(result)


def compare(arguments: list[str]) -> None:
    from rectiflow.api.compare import write_and_print

    folders, options = split(arguments)
    out, metrics = options.pop("out", None), options.pop("metrics", "")
    names = {k.removeprefix("names."): options.pop(k) for k in [*options] if k.startswith("names.")}
    require(folders, "Give the run folders or sweep folders to compare.")
    require(not options, f"compare takes out=, metrics= and names.KEY=, not {', '.join(options)}.")
    chosen = [name.strip() for name in metrics.strip("[]").split(",") if name]
    folder = Path(out or (folders[0] if len(folders) == 1 else ".")).expanduser()
    write_and_print(folders, folder, chosen, names)


def export(arguments: list[str]) -> None:
    from rectiflow.api.export import export_run

    export_run(*one_folder(arguments))
