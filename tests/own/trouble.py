"""Parts that make trouble on cue, as a user's own module would provide them."""

import os
import signal
import time
from pathlib import Path

import torch
from lightning.pytorch import Callback

from rectiflow.data.module import FlowData
from rectiflow.data.points import Dataset, Points
from rectiflow.flows import Coupling, FixedStep
from rectiflow.flows import Path as FlowPath
from rectiflow.training.stopping import STOP


class Trouble(Callback):
    """Acts once, at a step of the first round that reaches it."""

    def __init__(self, action, step=50, rank=0, marker="troubled"):
        self.action, self.step, self.rank, self.marker = action, step, rank, Path(marker)

    def on_train_batch_end(self, trainer, module, *_):
        if module.step < self.step or trainer.global_rank != self.rank or self.marker.exists():
            return
        self.marker.touch()
        if self.action == "raise":
            raise RuntimeError("the cat sat on the cable")
        if self.action == "poison":
            next(module.parameters()).data.fill_(torch.nan)
        elif self.action == "wait":
            while not STOP.signal:
                time.sleep(0.01)
        else:
            os.kill(os.getpid(), getattr(signal, self.action))


class Counter(Callback):
    def __init__(self):
        self.steps = 0

    def on_train_batch_end(self, trainer, module, *_):
        self.steps += 1
        module.log("steps", float(self.steps))

    def state_dict(self):
        return {"steps": self.steps}

    def load_state_dict(self, state):
        self.steps = state["steps"]


class Line(FlowData):
    def load(self):
        x = torch.linspace(0, 1, 600)[:, None] * torch.tensor([1.0, 2.0])
        return Dataset(Points(x[::2].clone()), Points(x[1::2].clone()))


class Sorted(Coupling):
    def match(self, x0, x1, u):
        return x1[:, 0].argsort()[x0[:, 0].argsort().argsort()]


class Wobbly(FlowPath):
    def blur(self, t):
        return t * (1 - t), 1 - 2 * t


class Plain(FixedStep):
    def step(self, field, x, t, h, generator):
        return x + h * field(x, x.new_full((len(x),), t))


class Small(torch.nn.Module):
    def __init__(self, shape, width=8):
        super().__init__()
        self.layers = torch.nn.Sequential(
            torch.nn.Linear(shape[0] + 1, width), torch.nn.Tanh(), torch.nn.Linear(width, shape[0])
        )

    def forward(self, x, t):
        return self.layers(torch.cat([x, t[:, None]], 1))


class Slow(Callback):
    def __init__(self, seconds):
        self.seconds = seconds

    def on_train_batch_end(self, *_):
        time.sleep(self.seconds)
