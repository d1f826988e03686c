"""The difference between two arms, with intervals clustered by customer.

Each measure is a ratio of sums, R = sum(y) / sum(x). Its jackknife variance is the sum over
customers of ((y - R x) / (sum(x) - x)) ** 2. First, y is post-stratified by the payment's first
decline, which no arm can influence and which explains much of the variance.
"""

from typing import NamedTuple

import numpy as np
from scipy.special import ndtr, stdtrit

from recoup.evaluation.experiments.results import Interval, Lift
from recoup.numeric.arrays import Array

MIN_CUSTOMERS = 30
_MIN_STRATUM = 50
# Net value and recovery are reported in percentage points, and retries as a count.
_SCALES = (100, 100, 1)


class PaymentSample(NamedTuple):
    """Arrays with an item for each payment in either arm.

    `value` and `net` are in one currency. Strata are numbered from 0.
    """

    customer: Array
    treated: Array
    stratum: Array
    value: Array
    net: Array
    recovered: Array
    retries: Array

    def where(self, chosen: Array) -> "PaymentSample":
        return PaymentSample._make(column[chosen] for column in self)


class RatioEstimate(NamedTuple):
    """One measure in one arm. The effective sample size counts equally weighted customers."""

    value: float
    variance: float
    effective_sample_size: float


class ArmEstimates(NamedTuple):
    """Each arm's net value, recovery and retries, in that order."""

    payments: int
    control: list[RatioEstimate]
    treatment: list[RatioEstimate]

    def lift(self, z: float) -> Lift:
        """Return the treatment less the control, with intervals for the critical value `z`."""
        net, recovery, retries = (
            _difference(*pair, z) for pair in zip(self.control, self.treatment, strict=True)
        )
        return Lift(payments=self.payments, net=net, recovery=recovery, retries=retries)


def estimate(sample: PaymentSample) -> ArmEstimates | None:
    """Estimate both arms, or return None if either has too few customers with a failed value."""
    arms = (~sample.treated, sample.treated)
    if any(len(np.unique(sample.customer[a & (sample.value > 0)])) < MIN_CUSTOMERS for a in arms):
        return None
    ones, probability = np.ones(len(sample.value)), _stratum_means(sample.recovered, sample.stratum)
    measures = [
        (_post_stratified(sample.net, sample.value, probability), sample.value),
        (_post_stratified(sample.recovered, ones, probability), ones),
        (
            _post_stratified(sample.retries, ones, _stratum_means(sample.retries, sample.stratum)),
            ones,
        ),
    ]
    customers = [np.unique(sample.customer[arm], return_inverse=True)[1] for arm in arms]
    control, treatment = (
        [
            _ratio(customer, scale * y[arm], x[arm])
            for scale, (y, x) in zip(_SCALES, measures, strict=True)
        ]
        for arm, customer in zip(arms, customers, strict=True)
    )
    return ArmEstimates(len(ones), control, treatment)


def _stratum_means(outcome: Array, stratum: Array) -> Array:
    """Return the mean of each payment's stratum over both arms. Small strata are pooled."""
    stratum = np.where(np.bincount(stratum)[stratum] < _MIN_STRATUM, 0, stratum + 1)
    means: Array = np.bincount(stratum, outcome) / np.maximum(np.bincount(stratum), 1)
    return means.take(stratum)


def _post_stratified(y: Array, x: Array, rate: Array) -> Array:
    """Remove from `y` the part explained by its stratum's `rate`, keeping the overall mean."""
    adjusted: Array = y - (rate - np.average(rate, weights=x)) * x
    return adjusted


def _ratio(customer: Array, y: Array, x: Array) -> RatioEstimate:
    y, x = np.bincount(customer, y), np.bincount(customer, x)
    value, weight = y.sum() / x.sum(), (x / x.sum()) ** 2
    variance = np.sum(((y - value * x) / (x.sum() - x)) ** 2)
    return RatioEstimate(
        float(value), float(variance), float(weight.sum() ** 2 / np.sum(weight**2))
    )


def _difference(control: RatioEstimate, treatment: RatioEstimate, z: float) -> Interval:
    """Use Student's t with Satterthwaite's degrees of freedom, which large customers reduce."""
    value, variance = treatment.value - control.value, control.variance + treatment.variance
    denominator = sum(arm.variance**2 / arm.effective_sample_size for arm in (control, treatment))
    half_width = (
        -float(stdtrit(variance**2 / denominator, ndtr(-z))) * variance**0.5 if denominator else 0.0
    )
    return Interval(*(round(end, 4) for end in (value, value - half_width, value + half_width)))
