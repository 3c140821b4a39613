"""The mathematics of flow matching, in plain torch. Time runs from source (0) to data (1)."""

from rectiflow.flows.couplings import Coupling, Independent, OptimalTransport, Paired, Sinkhorn
from rectiflow.flows.fields import change_scheduler, score
from rectiflow.flows.flow import Flow, Normal
from rectiflow.flows.likelihood import log_likelihood
from rectiflow.flows.mixture import GaussianMixture
from rectiflow.flows.model import VelocityModel
from rectiflow.flows.needs import Need
from rectiflow.flows.objectives import CFM, Batch, MeanFlow, Robust
from rectiflow.flows.paths import Bridge, GaussianPath, Interpolant, Path, conditional_field
from rectiflow.flows.predictions import (
    DataPrediction,
    NoisePrediction,
    Prediction,
    VelocityPrediction,
)
from rectiflow.flows.samplers import (
    RK4,
    SDE,
    Adams,
    Dopri5,
    Euler,
    FixedStep,
    Heun,
    Midpoint,
    RungeKutta,
    Sampler,
)
from rectiflow.flows.schedulers import (
    Cosine,
    Linear,
    Polynomial,
    Schedule,
    Scheduler,
    VariancePreserving,
)
from rectiflow.flows.semidiscrete import Semidiscrete
from rectiflow.flows.straightness import straightness
from rectiflow.flows.times import Grid, LogitNormal, Times, Uniform, UShaped

__all__ = [
    "CFM",
    "RK4",
    "SDE",
    "Adams",
    "Batch",
    "Bridge",
    "Cosine",
    "Coupling",
    "DataPrediction",
    "Dopri5",
    "Euler",
    "FixedStep",
    "Flow",
    "GaussianMixture",
    "GaussianPath",
    "Grid",
    "Heun",
    "Independent",
    "Interpolant",
    "Linear",
    "LogitNormal",
    "MeanFlow",
    "Midpoint",
    "Need",
    "NoisePrediction",
    "Normal",
    "OptimalTransport",
    "Paired",
    "Path",
    "Polynomial",
    "Prediction",
    "Robust",
    "RungeKutta",
    "Sampler",
    "Schedule",
    "Scheduler",
    "Semidiscrete",
    "Sinkhorn",
    "Times",
    "UShaped",
    "Uniform",
    "VariancePreserving",
    "VelocityModel",
    "VelocityPrediction",
    "change_scheduler",
    "conditional_field",
    "log_likelihood",
    "score",
    "straightness",
]
