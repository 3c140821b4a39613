"""Help texts. The choices are read from the config folders."""

import textwrap

from rectiflow.config.catalogue import choices

COMMANDS = {
    "train": (
        "[-m] [OVERRIDE ...]",
        "Train, reflow and evaluate; with -m or sweep=NAME, sweep and compare.",
        """
        Overrides follow Hydra's grammar: path=bridge, steps=5000, -m seed=0,1,2.

          steps=N  batch_size=N  seed=N     round 1's optimiser steps, the global batch, the seed
          reflow.rounds=K                   1 means no reflow; also reflow.steps, reflow.pairs
          distill.k=K                       end by distilling to K steps; distill.objective=matching
          init_from=RUN                     fine-tune from a run's weights
          trainer.max_time=10min            a budget for each stage; also +trainer.KEY=VALUE
          keep=auto|best|last               which weights a stage ends with
          conditional=true                  use the data's labels
          data.condition=[a,b]              columns to be given; or any, a folder, or mask
          data.time=COLUMN                  snapshots of a population; also data.leave_out=T
          trainer.devices=N                 DDP on N GPUs, or N CPU processes
          data.path=FILE_OR_FOLDER          for data=table, data=array and data=folder
          hydra.run.dir=  hydra.sweep.dir=  where the output goes (default: runs/...)
          --config-dir DIR                  add your own choices
          --cfg job                         print every key and its value, and stop
        """,
        "data source path scheduler coupling time prediction objective network sampler optimizer"
        " codec features logger experiment sweep",
    ),
    "resume": (
        "RUN_OR_SWEEP [OVERRIDE ...]",
        "Continue a run or a sweep from wherever it stopped.",
        """
          steps=N                           train for longer; the earlier result is kept
          trainer.devices=N                 continue on another number of processes
          reflow.rounds=K  distill.k=K      add stages; their settings may change until they begin
          data.path=  data.root=            where the data is now
          trust=true                        import the run's own parts
        """,
        "logger",
    ),
    "sample": (
        "RUN [OVERRIDE ...]",
        "Draw samples, or carry a file's rows or images along the flow.",
        """
          n=N  seed=N  round=K              the default round is the last stage
          out=FILE                          .png, .npy, .csv, or a folder for single images
          sampler=NAME  sampler.steps=N     scheduler=NAME samples under another scheduler
          label=CLASS  guidance=W           guidance=1 is plain sampling; also autoguidance=W
          input=FILE_OR_FOLDER              carry these forwards, or with backwards=true, back
          start=T  end=T                    between two times of a flow through snapshots
          given=FILE_OR_FOLDER              n samples for each of its rows or images
          trainer.devices=N  trust=true
        """,
        "sampler scheduler",
    ),
    "evaluate": (
        "RUN [OVERRIDE ...]",
        "Score a trained run in full, with its held-out likelihood.",
        """
          round=K                           the default is every stage
          sampler=NAME  sampler.steps=N  scheduler=NAME  guidance=W  features=NAME
          callbacks.fid.samples=N           or any other key under callbacks or evaluation
          likelihood=null                   skip the likelihood
          out=FOLDER                        the default is RUN/evaluations/N
          trainer.devices=N  trust=true
        """,
        "sampler scheduler features",
    ),
    "compare": (
        "RUN_OR_SWEEP ... [OPTION ...]",
        "Pool seeds and compare: a table, CSV, Markdown, LaTeX, HTML and PDF figures.",
        """
          out=FOLDER                        the default is the sweep's folder, or else this one
          metrics=npe,w2_1                  the table's columns; the CSV always has every metric
          names.ot=OT-CFM                   what figures and LaTeX call a metric, key or value
        """,
        "",
    ),
    "export": (
        "RUN out=FOLDER_OR_FILE [OVERRIDE ...]",
        "Write a model to share or deploy, with no training records in it.",
        """
          out=FOLDER                        weights and a model card, for rectiflow.load
          out=FILE.pt2  out=FILE.onnx       the sampler as a graph, for any batch size
          round=K  sampler=NAME  sampler.steps=N  guidance=W  trust=true
        """,
        "sampler",
    ),
}


def listing(groups: str) -> str:
    lines = [
        textwrap.fill(
            ", ".join(choices(group)),
            100,
            initial_indent=f"  {group:<12}",
            subsequent_indent=" " * 14,
        )
        for group in groups.split()
    ]
    return "\n".join(["Choices:", *lines]) if lines else ""


def overview() -> str:
    commands = "\n".join(f"  {name:<12}{purpose}" for name, (_, purpose, *_) in COMMANDS.items())
    return (
        "usage: rectiflow COMMAND [--help] ...\n\nFlow matching and rectified flow.\n\n"
        f"{commands}\n\n{listing(COMMANDS['train'][3])}"
    )


def command_help(name: str) -> str:
    usage, purpose, options, groups = COMMANDS[name]
    options = textwrap.indent(textwrap.dedent(options), "  ")
    return f"usage: rectiflow {name} {usage}\n\n{purpose}\n{options}\n{listing(groups)}".rstrip()
