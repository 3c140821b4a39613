"""The timed loops that run outside rectiflow's command line, each in a process of its own.

python sides.py NAME ARGUMENT ... prints what the function NAME returns, as JSON.
"""

import copy
import json
import math
import sys
import time

import torch

DEVICE = torch.device("cuda" if torch.cuda.is_available() else "cpu")


def now():
    if DEVICE.type == "cuda":
        torch.cuda.synchronize()
    return time.perf_counter()


def ring(modes=8, radius=5.0, std=1.0):
    from rectiflow.flows import GaussianMixture

    angle = torch.arange(modes) * math.tau / modes
    return GaussianMixture(radius * torch.stack([angle.cos(), angle.sin()], 1), std)


def torchcfm_points(steps, batch, ot, mixture=()):
    """torchcfm's tutorial recipe, on data that is generated before the clock starts."""
    from torchcfm import ConditionalFlowMatcher, ExactOptimalTransportConditionalFlowMatcher
    from torchcfm.models import MLP

    from rectiflow.flows import Interpolant

    truth, network = ring(*mixture), MLP(2, time_varying=True).to(DEVICE)
    matcher = (ExactOptimalTransportConditionalFlowMatcher if ot else ConditionalFlowMatcher)(0.0)
    data, optimizer = truth.sample(200_000)[0].to(DEVICE), torch.optim.Adam(network.parameters())

    def draw(n):
        x1 = data[torch.randint(len(data), (n,), device=DEVICE)]
        t, x, target = matcher.sample_location_and_conditional_flow(torch.randn_like(x1), x1)
        return t, x, target, network(torch.cat([x, t[:, None]], 1))

    began = now()
    for _ in range(steps):
        *_, target, v = draw(batch)
        optimizer.zero_grad()
        (v - target).square().mean().backward()
        optimizer.step()
    result = {"seconds": now() - began}
    if mixture:
        t, x, _, v = draw(20_000)
        result["error"] = (v - truth.marginal_field(Interpolant())(x, t)).square().mean().item()
    return result


def lightning_points(steps, batch):
    import lightning
    from torchcfm import ConditionalFlowMatcher
    from torchcfm.models import MLP

    class Module(lightning.LightningModule):
        def __init__(self):
            super().__init__()
            self.network, self.matcher = MLP(2, time_varying=True), ConditionalFlowMatcher(0.0)

        def on_train_start(self):
            self.began = now()

        def training_step(self, rows):
            x1 = rows[0]
            t, x, u = self.matcher.sample_location_and_conditional_flow(torch.randn_like(x1), x1)
            return (self.network(torch.cat([x, t[:, None]], 1)) - u).square().mean()

        def configure_optimizers(self):
            return torch.optim.Adam(self.parameters())

    data = torch.utils.data.TensorDataset(ring().sample(200_000)[0])
    quiet = {"logger": False, "enable_checkpointing": False, "enable_progress_bar": False}
    trainer, module = lightning.Trainer(max_steps=steps, devices=1, **quiet), Module()
    trainer.fit(module, torch.utils.data.DataLoader(data, batch, shuffle=True))
    return {"seconds": now() - module.began}


def exact_ot(ours):
    """Noise against data with an image-like, quickly falling spectrum."""
    if ours:
        from rectiflow.flows import OptimalTransport

        solve = OptimalTransport()
    else:
        from torchcfm.optimal_transport import OTPlanSampler

        solve = OTPlanSampler("exact").sample_plan
    spectrum = 12 / torch.arange(1, 3073) ** 0.75
    problems = [(torch.randn(1024, 3072), torch.randn(1024, 3072) * spectrum) for _ in range(11)]
    for i, (x0, x1) in enumerate(problems):
        if i == 1:  # The first call only warms up.
            began = now()
        solve(x0.to(DEVICE), x1.to(DEVICE))
    return {"seconds": now() - began}


def torchcfm_unet(task, steps, batch, bfloat16):
    from torchcfm import ConditionalFlowMatcher
    from torchcfm.models.unet.unet import UNetModelWrapper

    network = UNetModelWrapper(
        (3, 32, 32),
        128,
        2,
        [1, 2, 2, 2],
        num_heads=4,
        num_head_channels=64,
        attention_resolutions="16",
        dropout=0.1,
    ).to(DEVICE)
    x1, matcher = torch.rand(batch, 3, 32, 32, device=DEVICE), ConditionalFlowMatcher(0.0)

    def velocity(t, x):
        with torch.autocast(DEVICE.type, torch.bfloat16, enabled=bfloat16):
            return network(t, x)

    if task == "sample":
        network.eval().requires_grad_(False)
        x, began = torch.randn_like(x1), now()
        for i in range(steps):
            x = x + velocity(x.new_full((batch,), i / steps), x) / steps
        return {"seconds": now() - began}
    average, optimizer = copy.deepcopy(network), torch.optim.Adam(network.parameters(), 2e-4)
    began = now()
    for _ in range(steps):
        t, x, target = matcher.sample_location_and_conditional_flow(torch.randn_like(x1), x1)
        optimizer.zero_grad()
        (velocity(t, x) - target).square().mean().backward()
        torch.nn.utils.clip_grad_norm_(network.parameters(), 1.0)
        optimizer.step()
        for slow, live in zip(average.parameters(), network.parameters(), strict=True):
            slow.data.lerp_(live.data, 1e-4)
    return {"seconds": now() - began}


def our_samples(run, steps, batch):
    import rectiflow
    from rectiflow.flows import Euler

    flow, began = rectiflow.load(run, device=str(DEVICE)), now()
    flow.sample(batch, sampler=Euler(steps))
    return {"seconds": now() - began}


def pairs(run, n, error=None):
    """flow_matching's dopri5 or, given its end-point error, the fewest RK4 steps that match it."""
    import rectiflow
    from rectiflow.flows import RK4

    flow = rectiflow.load(run, device=str(DEVICE))
    x0 = torch.randn(n, 2, generator=torch.Generator().manual_seed(0)).to(DEVICE)
    truth = flow.transport(x0[:2048], sampler=RK4(100))

    def miss(x1):
        return (x1[:2048] - truth).square().sum(1).mean().sqrt().item()

    if error is None:
        from flow_matching.solver import ODESolver

        solver, began = ODESolver(lambda x, t: flow.model(x, t.expand(len(x)))), now()
        parts = [solver.sample(x, None, "dopri5", 1e-5, 1e-5) for x in x0.split(2048)]
        return {"seconds": now() - began, "error": miss(parts[0])}
    steps = next(
        k for k in range(1, 100) if miss(flow.transport(x0[:2048], sampler=RK4(k))) <= error
    )
    began = now()
    flow.transport(x0, sampler=RK4(steps))
    return {"seconds": now() - began, "note": f"{steps} RK4 steps"}


if __name__ == "__main__":
    torch.manual_seed(0)
    print(json.dumps(globals()[sys.argv[1]](*map(json.loads, sys.argv[2:]))))
