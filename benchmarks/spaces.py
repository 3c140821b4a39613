"""Tokens and the sphere against flow_matching: the same network, data, batch and solver steps.

The problems are of the size of its own 2D examples. Ours trains in a stock Trainer.
"""

import torch
import torch.nn.functional as F
from sides import DEVICE, now, ring
from torch import nn

STEPS, BATCH, WIDTH, TOKENS = 300, 4096, 128, 128
SAMPLES, SOLVER_STEPS = 20_480, 64


class Network(nn.Module):
    def __init__(self, tokens):
        super().__init__()
        self.embed = nn.Embedding(TOKENS + 1, WIDTH) if tokens else nn.Identity()
        inputs, self.outputs = (2 * WIDTH, (2, TOKENS)) if tokens else (3, (3,))
        self.layers = nn.Sequential(nn.Linear(inputs + 1, WIDTH))
        for width in (WIDTH, WIDTH, 2 * TOKENS if tokens else 3):
            self.layers.extend([nn.SiLU(), nn.Linear(WIDTH, width)])

    def forward(self, x, t):
        inputs = [self.embed(x).flatten(1), t.reshape(-1, 1).expand(len(x), 1)]
        return self.layers(torch.cat(inputs, 1)).unflatten(1, self.outputs)


def points(tokens):
    x = ring().sample(STEPS * BATCH)[0]
    if tokens:
        return ((x + 8) / 16 * TOKENS).long().clamp(0, TOKENS - 1)
    return F.normalize(F.pad(x, (0, 1), value=4), dim=1)


def ours(tokens):
    import lightning

    from rectiflow import FlowMatching, flows

    class Clock(lightning.Callback):
        def on_train_batch_start(self, *_):
            vars(self).setdefault("began", now())

    space = flows.Categorical(TOKENS, source="uniform") if tokens else flows.Sphere()
    module, clock = FlowMatching(Network(tokens), space=space), Clock()
    quiet = {"logger": False, "enable_checkpointing": False, "enable_progress_bar": False}
    loader = torch.utils.data.DataLoader(points(tokens).split(BATCH), batch_size=None)
    lightning.Trainer(max_steps=STEPS, devices=1, callbacks=[clock], **quiet).fit(module, loader)
    trained, flow = now(), module.flow().to(DEVICE)
    flow.sample(SAMPLES, sampler=(flows.Euler if tokens else flows.Midpoint)(SOLVER_STEPS))
    return {"training": trained - clock.began, "sampling": now() - trained}


def peer(tokens):
    from flow_matching import path, solver
    from flow_matching.path.scheduler import CondOTScheduler
    from flow_matching.utils.manifolds import Sphere

    network, sphere, linear = Network(tokens).to(DEVICE), Sphere(), CondOTScheduler()
    way = path.MixtureDiscreteProbPath(linear) if tokens else path.GeodesicProbPath(linear, sphere)

    def noise(x):
        return torch.randint_like(x, TOKENS) if tokens else sphere.projx(torch.randn_like(x))

    def velocity(x, t):
        x = sphere.projx(x)
        return sphere.proju(x, network(x, t))

    data, optimizer = points(tokens).to(DEVICE), torch.optim.Adam(network.parameters())
    began = now()
    for x1 in data.split(BATCH):
        at = way.sample(noise(x1), x1, torch.rand(BATCH, device=DEVICE))
        if tokens:
            loss = F.cross_entropy(network(at.x_t, at.t).flatten(0, 1), x1.flatten())
        else:
            loss = F.mse_loss(velocity(at.x_t, at.t), at.dx_t)
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
    trained = now()
    for x0 in noise(data[:SAMPLES]).split(2048):
        if tokens:
            euler = solver.MixtureDiscreteEulerSolver(
                lambda x, t: network(x, t).softmax(-1), way, TOKENS
            )
            euler.sample(x0, 1 / SOLVER_STEPS)
        else:
            solver.RiemannianODESolver(sphere, velocity).sample(
                x0, 1 / SOLVER_STEPS, method="midpoint"
            )
    return {"training": trained - began, "sampling": now() - trained}
