"""Callbacks. A `Probe` measures the averaged model, during each round and after it."""

from rectiflow.training.callbacks.geometry import Straightness
from rectiflow.training.callbacks.losses import FieldError, HeldOutLoss, Likelihood
from rectiflow.training.callbacks.pictures import Pictures
from rectiflow.training.callbacks.posterior import Posterior
from rectiflow.training.callbacks.probe import Evaluation, Probe, Score
from rectiflow.training.callbacks.quality import FID, Wasserstein
from rectiflow.training.callbacks.snapshots import SnapshotScores
from rectiflow.training.callbacks.spectra import Spectrum
from rectiflow.training.callbacks.tables import TableScores

__all__ = [
    "FID",
    "Evaluation",
    "FieldError",
    "HeldOutLoss",
    "Likelihood",
    "Pictures",
    "Posterior",
    "Probe",
    "Score",
    "SnapshotScores",
    "Spectrum",
    "Straightness",
    "TableScores",
    "Wasserstein",
]
