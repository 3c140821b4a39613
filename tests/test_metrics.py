import numpy as np
import pytest
import scipy.linalg
import scipy.stats
import torch

from rectiflow.data.points import Points, to_bytes
from rectiflow.metrics.frechet import factorise, frechet_distance
from rectiflow.metrics.neighbours import covered, kernel_distance, nearest
from rectiflow.metrics.reference import summarise
from rectiflow.metrics.wasserstein import wasserstein
from rectiflow.reports.statistics import Estimate


def test_w2_of_a_shift_and_against_pot():
    x, y = torch.randn(300, 2), 3 * torch.rand(300, 2)
    assert wasserstein(x, x.flip(0) + torch.tensor([3.0, 4.0])) == pytest.approx(5)
    ot = pytest.importorskip("ot")
    expected = ot.emd2([], [], ot.dist(x.double().numpy(), y.double().numpy())) ** 0.5
    assert wasserstein(x, y) == pytest.approx(expected, rel=1e-6)


@pytest.mark.parametrize("n", [10, 500])
def test_frechet_distance_matches_the_formula_at_any_rank_and_batch_size(n):
    x, y = torch.randn(n, 24) @ torch.randn(24, 24), torch.randn(n, 24) + 1
    a, b = np.cov(x.T), np.cov(y.T)
    roots = np.sqrt(scipy.linalg.eigvals(a @ b)).real.sum()
    expected = (x.mean(0) - y.mean(0)).square().sum().item() + a.trace() + b.trace() - 2 * roots
    reference = factorise(*summarise([y])[:2])
    for size in (7, 500):
        assert frechet_distance(*summarise(x.split(size))[:2], reference) == pytest.approx(
            expected, rel=1e-5
        )


def test_kid_matches_torchmetrics():
    from torchmetrics.image.kid import poly_mmd

    x, y = torch.randn(700, 16), torch.randn(700, 16) + 0.3
    assert kernel_distance(x, y) == pytest.approx(poly_mmd(x.double(), y.double()).item(), rel=1e-5)


def test_precision_and_recall_tell_a_dropped_mode_from_stray_samples():
    real = torch.cat([torch.randn(600, 2), torch.randn(600, 2) + 50])
    one_mode = torch.randn(1200, 2)
    assert covered(one_mode, real) > 0.95
    assert covered(real, one_mode) == pytest.approx(0.5, abs=0.03)


def test_nearest_finds_copies():
    reference = torch.randn(1500, 8)
    distance, index = nearest(reference[[3, 1400]], reference)
    assert index.tolist() == [3, 1400] and distance.max() < 1e-2


def test_pixels_are_clamped_and_survive_the_round_trip():
    pixels = torch.arange(256, dtype=torch.uint8).view(-1, 1, 1, 1)
    assert torch.equal(to_bytes(Points(pixels).take(torch.arange(256))), pixels)
    assert to_bytes(torch.tensor([-1.5, 1.02])).tolist() == [0, 255]


def test_intervals_and_differences_match_scipy():
    rng = np.random.default_rng(0)
    for shift in np.linspace(0, 4, 30):
        a, b = rng.normal(size=5), rng.normal(shift, 2, size=3)
        c = a + rng.normal(shift / 10, 0.2, size=5)
        first, unpaired, paired = (Estimate(dict(enumerate(x.tolist()))) for x in (a, b, c))
        welch = scipy.stats.ttest_ind(a, b, equal_var=False)
        assert first.differs_from(unpaired) == (welch.pvalue < 0.05)
        assert first.differs_from(paired) == (scipy.stats.ttest_rel(a, c).pvalue < 0.05)
        high = scipy.stats.ttest_1samp(a, 0).confidence_interval().high
        assert first.interval == pytest.approx(high - a.mean())
