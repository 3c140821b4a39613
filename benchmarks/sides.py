"""The timed loops that run outside rectiflow's command line, each in a process of its own.

python sides.py NAME ARGUMENT ... prints what the function NAME, or MODULE.NAME, returns, as JSON.
"""

import copy
import json
import math
import sys
import time
from itertools import count
from pathlib import Path
from pkgutil import resolve_name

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


def torchcfm_network(name):
    from torchcfm.models.unet.unet import UNetModelWrapper

    if name == "mnist":
        return UNetModelWrapper((1, 28, 28), 32, 1).to(DEVICE)
    attention = {"num_heads": 4, "num_head_channels": 64, "attention_resolutions": "16"}
    return UNetModelWrapper((3, 32, 32), 128, 2, [1, 2, 2, 2], dropout=0.1, **attention).to(DEVICE)


def torchcfm_unet(task, steps, batch, bfloat16):
    from torchcfm import ConditionalFlowMatcher

    network = torchcfm_network("cifar10")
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


def matrix_products():
    """This machine's best rate at our precision, and the operations in one image's U-Net pass."""
    from torch.utils.flop_counter import FlopCounterMode

    from rectiflow.networks import UNet

    with torch.device("meta"), FlopCounterMode(display=False) as counter:
        network = UNet((3, 32, 32), channels=[128, 256, 256, 256], blocks=2, attention=[1], patch=1)
        network(torch.empty(1, 3, 32, 32), torch.empty(1))
    n, rates = 8192 if DEVICE.type == "cuda" else 2048, []
    x = torch.randn(n, n, device=DEVICE).to(torch.bfloat16 if hardware()["bf16"] else torch.float32)
    for _ in range(20):
        began = now()
        x @ x
        rates.append(2 * n**3 / (now() - began))
    return {"rate": max(rates), "unet": counter.get_total_flops()}


def real_images(name, root, train):
    """As bytes. Of the test set, 1,000 spread over all classes."""
    from torchvision import datasets, io

    if name == "mnist":
        return datasets.MNIST(root, train).data[:: 1 if train else 10, None]
    files = sorted(Path(root, name, "train" if train else "test").glob("*/*.jpg"))
    return torch.stack([io.decode_image(str(f), "RGB") for f in files[:: 1 if train else 10]])


@torch.no_grad()
def held_out_loss(velocity, name, root):
    """The CFM loss at evenly spaced times, on the same images and noise for both sides."""
    x1, seeded = real_images(name, root, False) / 127.5 - 1, torch.Generator().manual_seed(0)
    x0 = torch.randn(x1.shape, generator=seeded)
    times, total = (torch.randperm(len(x1), generator=seeded) + 0.5) / len(x1), 0.0
    for a, b, t in zip(*(x.to(DEVICE).split(20) for x in (x0, x1, times)), strict=True):
        total += (velocity(a.lerp(b, t[:, None, None, None]), t) - (b - a)).square().sum().item()
    return total / x1.numel()


def torchcfm_images(name, root, seconds):
    """torchcfm's MNIST notebook, or its CIFAR-10 recipe.

    That recipe's warm-up and weight average outlast any run here, so both are left out, and its
    batch is cut to 16. All three changes lower its loss at a given time.
    """
    from torchcfm import ConditionalFlowMatcher

    data, network = real_images(name, root, True).to(DEVICE), torchcfm_network(name)
    batch, lr, clip = (128, 1e-3, math.inf) if name == "mnist" else (16, 2e-4, 1.0)
    matcher, optimizer = ConditionalFlowMatcher(0.0), torch.optim.Adam(network.parameters(), lr)
    began = now()
    while (spent := now() - began) < seconds:
        x1 = data[torch.randint(len(data), (batch,))] / 127.5 - 1
        t, x, target = matcher.sample_location_and_conditional_flow(torch.randn_like(x1), x1)
        optimizer.zero_grad()
        (network(t, x) - target).square().mean().backward()
        torch.nn.utils.clip_grad_norm_(network.parameters(), clip)
        optimizer.step()
    network.eval()
    return {"seconds": spent, "loss": held_out_loss(lambda x, t: network(t, x), name, root)}


def our_image_loss(run, name, root):
    import rectiflow

    return {"loss": held_out_loss(rectiflow.load(run, device=str(DEVICE)).velocity, name, root)}


def pair_problem(run, n):
    """A flow, source points, and the error of the first 2,048 end points."""
    import rectiflow
    from rectiflow.flows import RK4

    flow = rectiflow.load(run, device=str(DEVICE))
    x0 = torch.randn(n, 2, generator=torch.Generator().manual_seed(0)).to(DEVICE)
    truth = flow.transport(x0[:2048], sampler=RK4(100))
    return flow, x0, lambda x1: (x1[:2048] - truth).square().sum(1).mean().sqrt().item()


def flow_matching_pairs(run, n):
    from flow_matching.solver import ODESolver

    flow, x0, miss = pair_problem(run, n)
    solver, began = ODESolver(lambda x, t: flow.model(x, t.expand(len(x)))), now()
    parts = [solver.sample(x, None, "dopri5", 1e-5, 1e-5) for x in x0.split(2048)]
    return {"seconds": now() - began, "error": miss(parts[0])}


def our_pairs(run, n, error):
    """Reflow's solver for points, with the fewest steps that are as accurate."""
    from rectiflow.flows import Adams

    flow, x0, miss = pair_problem(run, n)
    steps = next(k for k in count(1) if miss(flow.transport(x0[:2048], sampler=Adams(k))) <= error)
    began = now()
    flow.transport(x0, sampler=Adams(steps))
    return {"seconds": now() - began, "note": f"error {error:.1e} in {steps} Adams steps"}


def likelihood_problem(run, n):
    """A flow, data points, and the error in nats of the first 2,048 log densities."""
    import rectiflow
    from rectiflow.flows import RK4

    flow, x1 = rectiflow.load(run, device=str(DEVICE)), ring().sample(n)[0].to(DEVICE)
    truth = flow.log_prob(x1[:2048], sampler=RK4(100))
    return flow, x1, lambda logs: (logs[:2048] - truth).square().mean().sqrt().item()


def flow_matching_likelihood(run, n):
    from flow_matching.solver import ODESolver

    flow, x1, miss = likelihood_problem(run, n)
    solver, began = ODESolver(lambda x, t: flow.model(x, t.expand(len(x)))), now()
    arguments = flow.model.space.log_noise, None, "dopri5", 1e-5, 1e-5
    logs = [
        solver.compute_likelihood(x, *arguments, exact_divergence=True)[1] for x in x1.split(2048)
    ]
    return {"seconds": now() - began, "error": miss(logs[0])}


def our_likelihood(run, n, error):
    from rectiflow.flows import Adams

    flow, x1, miss = likelihood_problem(run, n)
    steps = next(
        k for k in count(2, 2) if miss(flow.log_prob(x1[:2048], sampler=Adams(k))) <= error
    )
    began = now()
    flow.log_prob(x1, sampler=Adams(steps))
    return {"seconds": now() - began, "note": f"error {error:.1e} in {steps} Adams steps"}


@torch.no_grad()
def one_sample(run, bare, calls=500):
    import rectiflow

    flow = rectiflow.load(run, device=str(DEVICE))
    x, t = torch.randn(1, *flow.shape, device=DEVICE), torch.zeros(1, device=DEVICE)
    for i in range(-20, calls):
        if i == 0:
            began = now()
        flow.model.network(x, t) if bare else flow.sample(1, seed=i + 20)
    return {"seconds": now() - began}


def seeded_inception(file):
    """Random weights take as long as the standard ones, and need no download."""
    sys.path.append(str(Path(__file__).parents[1] / "tests"))
    import helpers

    return {"file": helpers.seeded_inception(file)}


def torchmetrics_fid(run, images, weights, n):
    import numpy as np
    from torchmetrics.image.fid import FrechetInceptionDistance

    import rectiflow

    metric = FrechetInceptionDistance(feature_extractor_weights_path=weights).to(DEVICE)
    samples = rectiflow.load(run, device=str(DEVICE)).sample(n)
    real = torch.from_numpy(np.load(images)[:n]).permute(0, 3, 1, 2).contiguous()
    for is_real, pixels in [(True, real), (False, ((samples + 1) * 127.5).round().byte())]:
        for batch in pixels.split(32):
            metric.update(batch.to(DEVICE), real=is_real)
    return {"fid": metric.compute().item()}


def evaluation_seconds(overrides):
    """The time that a run spends on measures, real features, pictures and its report."""
    from rectiflow.cli.main import main
    from rectiflow.training import rounds
    from rectiflow.training.callbacks import Probe

    spent = []

    def timed(function):
        def call(*arguments):
            began, result = now(), function(*arguments)
            spent.append(now() - began)
            return result

        return call

    for name in ("prepared_probes", "evaluate_stage", "write_report"):
        setattr(rounds, name, timed(getattr(rounds, name)))
    Probe.report = timed(Probe.report)
    sys.argv = ["rectiflow", "train", *overrides]
    main()
    return {"seconds": sum(spent)}


def hardware():
    from rectiflow.runs.assembly import uses_bfloat16

    return {"gpu": DEVICE.type == "cuda", "bf16": uses_bfloat16("auto", [3, 32, 32], DEVICE)}


if __name__ == "__main__":
    torch.manual_seed(0)
    function = globals().get(sys.argv[1]) or resolve_name(sys.argv[1])
    print(json.dumps(function(*map(json.loads, sys.argv[2:]))))
