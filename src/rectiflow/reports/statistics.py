"""Means over seeds, their confidence intervals, and which differences are only noise."""

import math
from dataclasses import dataclass
from statistics import fmean, variance

LEVEL = 0.95


def critical_value(freedom: float) -> float:
    from scipy.special import stdtrit

    return float(stdtrit(freedom, (1 + LEVEL) / 2))


@dataclass
class Estimate:
    by_seed: dict[int, float]

    @property
    def count(self) -> int:
        return len(self.by_seed)

    @property
    def mean(self) -> float:
        return fmean(self.by_seed.values())

    @property
    def mean_variance(self) -> float:
        return variance(self.by_seed.values()) / self.count

    @property
    def interval(self) -> float | None:
        """Half the width of Student's interval. One seed gives none."""
        if self.count < 2:
            return None
        return critical_value(self.count - 1) * math.sqrt(self.mean_variance)

    def differs_from(self, other: Estimate) -> bool:
        """A two-sided t-test. With one seed, nothing can be told from noise.

        Runs with the same seed are scored on the same points, so equal sets of seeds are tested in
        pairs. Other sets get Welch's test.
        """
        if min(self.count, other.count) < 2:
            return False
        if self.by_seed.keys() == other.by_seed.keys():
            gap = Estimate({seed: v - other.by_seed[seed] for seed, v in self.by_seed.items()})
            return abs(gap.mean) > (gap.interval or 0)
        total = self.mean_variance + other.mean_variance
        if total == 0:
            return self.mean != other.mean
        freedom = 1 / sum((e.mean_variance / total) ** 2 / (e.count - 1) for e in (self, other))
        return abs(self.mean - other.mean) > critical_value(freedom) * math.sqrt(total)
