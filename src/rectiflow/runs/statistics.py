"""Means over seeds, their confidence intervals, and which differences are only noise."""

from dataclasses import dataclass
from statistics import fmean, variance

LEVEL = 0.95


@dataclass
class Estimate:
    values: list[float]

    @property
    def mean(self) -> float:
        return fmean(self.values)

    @property
    def mean_variance(self) -> float:
        return variance(self.values) / len(self.values)

    @property
    def interval(self) -> float | None:
        """Half the width of Student's interval. One seed gives none."""
        from scipy.special import stdtrit

        if len(self.values) < 2:
            return None
        return float(stdtrit(len(self.values) - 1, (1 + LEVEL) / 2) * self.mean_variance**0.5)

    def differs_from(self, other: "Estimate") -> bool:
        """Welch's two-sided test. With one seed, nothing can be told from noise."""
        from scipy.special import stdtrit

        if min(len(self.values), len(other.values)) < 2:
            return False
        total, gap = self.mean_variance + other.mean_variance, abs(self.mean - other.mean)
        if total == 0:
            return gap > 0
        freedom = 1 / sum(
            (e.mean_variance / total) ** 2 / (len(e.values) - 1) for e in (self, other)
        )
        return bool(gap > stdtrit(freedom, (1 + LEVEL) / 2) * total**0.5)
