"""The mathematics of flow matching, in plain torch. Time runs from source (0) to data (1)."""

from rectiflow.flows.codecs import Codec, Identity, Pixels, Standardise, Tokens
from rectiflow.flows.columns import Columns
from rectiflow.flows.conditions import Conditioning, Labels
from rectiflow.flows.couplings import (
    Coupling,
    Independent,
    OptimalTransport,
    Paired,
    Sinkhorn,
    Unbalanced,
)
from rectiflow.flows.discrete import Categorical
from rectiflow.flows.fields import Guided, ModelField, change_scheduler, score
from rectiflow.flows.flow import Flow
from rectiflow.flows.given import Given, GivenColumns, GivenImage
from rectiflow.flows.latents import Autoencoder
from rectiflow.flows.likelihood import log_likelihood
from rectiflow.flows.manifolds import Sphere, Torus
from rectiflow.flows.masks import AnyColumns, Inpainting
from rectiflow.flows.matching import Matching
from rectiflow.flows.mixture import GaussianMixture
from rectiflow.flows.model import VelocityModel
from rectiflow.flows.needs import Need
from rectiflow.flows.numbers import Numbers
from rectiflow.flows.objectives import (
    CFM,
    Batch,
    MeanFlow,
    Objective,
    Pairs,
    Robust,
    posterior_target,
)
from rectiflow.flows.paths import Bridge, GaussianPath, Interpolant, Path, conditional_field
from rectiflow.flows.predictions import (
    DataPrediction,
    NoisePrediction,
    Prediction,
    VelocityPrediction,
)
from rectiflow.flows.product import Product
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
from rectiflow.flows.snapshots import Spline
from rectiflow.flows.sources import Normal, Withheld
from rectiflow.flows.spaces import Euclidean, Space
from rectiflow.flows.spec import DataSpec
from rectiflow.flows.straightness import straightness
from rectiflow.flows.times import Grid, LogitNormal, Power, Times, Uniform, UShaped
from rectiflow.flows.traits import Traits

__all__ = [
    "CFM",
    "RK4",
    "SDE",
    "Adams",
    "AnyColumns",
    "Autoencoder",
    "Batch",
    "Bridge",
    "Categorical",
    "Codec",
    "Columns",
    "Conditioning",
    "Cosine",
    "Coupling",
    "DataPrediction",
    "DataSpec",
    "Dopri5",
    "Euclidean",
    "Euler",
    "FixedStep",
    "Flow",
    "GaussianMixture",
    "GaussianPath",
    "Given",
    "GivenColumns",
    "GivenImage",
    "Grid",
    "Guided",
    "Heun",
    "Identity",
    "Independent",
    "Inpainting",
    "Interpolant",
    "Labels",
    "Linear",
    "LogitNormal",
    "Matching",
    "MeanFlow",
    "Midpoint",
    "ModelField",
    "Need",
    "NoisePrediction",
    "Normal",
    "Numbers",
    "Objective",
    "OptimalTransport",
    "Paired",
    "Pairs",
    "Path",
    "Pixels",
    "Polynomial",
    "Power",
    "Prediction",
    "Product",
    "Robust",
    "RungeKutta",
    "Sampler",
    "Schedule",
    "Scheduler",
    "Semidiscrete",
    "Sinkhorn",
    "Space",
    "Sphere",
    "Spline",
    "Standardise",
    "Times",
    "Tokens",
    "Torus",
    "Traits",
    "UShaped",
    "Unbalanced",
    "Uniform",
    "VariancePreserving",
    "VelocityModel",
    "VelocityPrediction",
    "Withheld",
    "change_scheduler",
    "conditional_field",
    "log_likelihood",
    "posterior_target",
    "score",
    "straightness",
]
