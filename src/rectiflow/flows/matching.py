"""Distillation by distribution matching, with an adversarial term (Yin et al., arXiv 2405.14867).

Noise a sample x of the student to x_t. The teacher estimates x1 from it, and so does a critic that
is trained on the student's own samples. Their difference is the gradient in x of the KL divergence
between the two noised distributions, so the student need not copy the teacher's trajectories. A
discriminator against real data lets it pass the teacher.

All three networks take one step together, on one loss whose terms each reach only their own.
"""

import copy

import torch
import torch.nn.functional as F
from torch import Generator, Tensor, nn
from torch.optim import Optimizer

from rectiflow.errors import require, require_number
from rectiflow.flows.conditions import Condition
from rectiflow.flows.discriminator import Discriminator
from rectiflow.flows.fields import ModelField, end_points
from rectiflow.flows.flow import Flow
from rectiflow.flows.model import VelocityModel
from rectiflow.flows.needs import Need
from rectiflow.flows.objectives import Batch, Model, Objective, Pairs
from rectiflow.flows.randomness import normal_like
from rectiflow.flows.samplers import Euler
from rectiflow.flows.schedulers import per_sample
from rectiflow.flows.times import Times

EARLIEST, LATEST = 0.02, 0.7  # Nearer the data, the discriminator is the better guide.
MOMENTUM = 0.5


class Matching(Objective):
    """A batch has the student's noise as x, a real point as its target, and `noise` for x_t.

    Args:
        k: the student's Euler steps.
        adversarial: the weight of the discriminator's gradient.
        pace: the student's learning rate as a share of the critic's, which must keep up with it.
        penalty: on the discriminator's squared gradient, at real and generated points alike.
        blur: the noise on what the discriminator sees, in spreads of the data.
        lead: the time at which a one-step student starts by reading its teacher.
    """

    needs, pooled = (Need.FLAT,), True

    def __init__(
        self,
        k: int = 1,
        adversarial: float = 4.0,
        pace: float = 0.3,
        penalty: float = 0.1,
        blur: float = 0.15,
        lead: float = 0.3,
    ) -> None:
        super().__init__()
        for name, value in [("adversarial", adversarial), ("penalty", penalty), ("blur", blur)]:
            require_number(f"distill.matching.{name}", value, 0)
        require_number("distill.matching.pace", pace, 1e-6)
        require_number("distill.matching.lead", lead, 0, 0.9)
        self.k, self.adversarial, self.pace, self.lead = k, adversarial, pace, lead
        self.penalty, self.blur = penalty, blur

    def learn_from(self, teacher: Flow, student: Flow) -> None:
        self.teacher, self.critic = teacher, copy.deepcopy(teacher.model)
        self.critic.early = None
        self.critic.requires_grad_(True).train()
        for layer in [*self.critic.modules(), *student.model.modules()]:
            if isinstance(layer, nn.Dropout):  # What is matched must be what is sampled.
                layer.p = 0.0
        classes = student.model.conditioning.network_settings().get("classes", 0)
        given = student.data.given.shape if student.data.given else (0,)
        self.discriminator = Discriminator(student.shape, classes, given)

    def tune(self, optimizer: Optimizer) -> None:
        """Each player's target moves, so a long momentum would make them circle."""
        group, own = optimizer.param_groups[0], {*self.parameters()}
        if "betas" in group:
            group["betas"] = (MOMENTUM, group["betas"][1])
        student = [p for p in group["params"] if p not in own]
        group["params"] = [*self.parameters()]
        optimizer.add_param_group(group | {"params": student, "lr": self.pace * group["lr"]})

    def draw(
        self,
        model: VelocityModel,
        pairs: Pairs,
        times: Times,
        generator: Generator | None = None,
        posterior: bool = False,
    ) -> Batch:
        require(
            hasattr(self, "teacher"), "Matching needs a teacher: use distill.objective=matching."
        )
        t = EARLIEST + (LATEST - EARLIEST) * times(len(pairs.x1), generator).to(pairs.x1)
        noise = normal_like(pairs.x1, generator)
        return Batch(pairs.x0, t, pairs.x1, pairs.condition | {"noise": noise})

    def generate(self, model: Model, batch: Batch) -> tuple[Tensor, Tensor, Condition]:
        """Generated and real points, without any given coordinates, and their condition."""
        condition = {name: value for name, value in batch.condition.items() if name != "noise"}
        free = 1 - condition.get("held", 0)
        return (
            Euler(self.k)(ModelField(model, condition), batch.x) * free,
            batch.target * free,
            condition,
        )

    def forward(self, model: Model, batch: Batch) -> Tensor:
        made, real, condition = self.generate(model, batch)
        x, t, noise = made.detach(), batch.t, batch.condition["noise"]
        s = self.critic.path.gaussian_form(per_sample(t, x))
        noised = s.alpha * x + s.beta * noise
        own = ModelField(self.critic, condition, self.critic.averages)(noised, t)
        critic_loss = F.mse_loss(own, s.d_alpha * x + s.d_beta * noise)
        with torch.no_grad():
            theirs = self.teacher.field(condition)(noised, t)
            ours, wanted = (end_points(s, noised, v)[1] for v in (own, theirs))
            usual = s.beta / (s.beta**2 + (s.alpha * self.critic.data_spread) ** 2).sqrt()
            gradient = (ours - wanted) / (usual * self.critic.data_spread)
        contest, pull = self.contest(x, real, noise, condition)
        student_loss = (made * (gradient - self.adversarial * pull)).mean()
        # The student's term has a gradient and no meaningful value.
        return critic_loss + contest + student_loss - student_loss.detach()

    def contest(
        self, made: Tensor, real: Tensor, noise: Tensor, condition: Condition
    ) -> tuple[Tensor, Tensor]:
        """The discriminator's loss, and the way that makes each generated point look more real."""
        mean, spread, n = self.critic.mean[1], self.critic.data_spread, len(made)
        both = torch.cat([(x - mean) / spread + self.blur * noise for x in (made, real)])
        known = {k: torch.cat([v, v]) for k, v in condition.items() if k in ("label", "given")}
        logits = self.discriminator(both.requires_grad_(), **known)
        (slopes,) = torch.autograd.grad(logits.sum(), both, create_graph=True)
        gap = logits[:n] - logits[n:]
        loss = F.softplus(gap).mean() + self.penalty * slopes.square().sum() / (2 * n)
        pull = slopes[:n] * per_sample((-gap).sigmoid(), made) * made[0].numel() ** 0.5
        return loss, pull.detach()

    def judge(self, model: VelocityModel, batch: Batch) -> Tensor:
        """The energy distance from generated to real points, over the mean distance among those."""
        made, real = (x.flatten(1) for x in self.generate(model, batch)[:2])
        across, ours, theirs = (
            torch.cdist(a, b).mean() for a, b in [(made, real), (made, made), (real, real)]
        )
        return (2 * across - ours - theirs) / theirs.clamp(min=1e-12)
