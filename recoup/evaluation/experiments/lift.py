"""The difference between two arms, with intervals that treat a customer as the unit of chance.

Each measure is a ratio of sums, R = sum(y) / sum(x). Its variance is the jackknife's: the sum over
customers of ((y - R x) / (sum(x) - x)) ** 2. Beforehand, y is levelled for the decline that opened
the payment, which no arm can have chosen and which explains much of the noise.
"""

from typing import NamedTuple

import numpy as np
from scipy.special import ndtr, stdtrit

from recoup.evaluation.experiments.results import Interval, Lift
from recoup.numeric.arrays import Array

MIN_CUSTOMERS = 30
_MIN_STRATUM = 50
_SCALES = (100, 100, 1)


class Sample(NamedTuple):
    """An item for each payment. `value` and `net` are in one currency; `stratum` is from 0."""

    customer: Array
    treated: Array
    stratum: Array
    value: Array
    net: Array
    recovered: Array
    retries: Array

    def where(self, chosen: Array) -> "Sample":
        return Sample._make(column[chosen] for column in self)


class Ratio(NamedTuple):
    """`customers` is how many of equal weight would give the variance its precision."""

    value: float
    variance: float
    customers: float


class Estimate(NamedTuple):
    """For each arm: net value, recovery and retries."""

    payments: int
    control: list[Ratio]
    treatment: list[Ratio]

    def lift(self, z: float) -> Lift:
        net, recovery, retries = (
            _difference(*pair, z) for pair in zip(self.control, self.treatment, strict=True)
        )
        return Lift(payments=self.payments, net=net, recovery=recovery, retries=retries)


def estimate(sample: Sample) -> Estimate | None:
    """None unless each arm has enough customers with something at stake."""
    arms = (~sample.treated, sample.treated)
    if any(len(np.unique(sample.customer[a & (sample.value > 0)])) < MIN_CUSTOMERS for a in arms):
        return None
    ones, probability = np.ones(len(sample.value)), _expected(sample.recovered, sample.stratum)
    measures = [
        (_levelled(sample.net, sample.value, probability), sample.value),
        (_levelled(sample.recovered, ones, probability), ones),
        (_levelled(sample.retries, ones, _expected(sample.retries, sample.stratum)), ones),
    ]
    customers = [np.unique(sample.customer[arm], return_inverse=True)[1] for arm in arms]
    control, treatment = (
        [
            _ratio(who, scale * y[arm], x[arm])
            for scale, (y, x) in zip(_SCALES, measures, strict=True)
        ]
        for arm, who in zip(arms, customers, strict=True)
    )
    return Estimate(len(ones), control, treatment)


def _expected(outcome: Array, stratum: Array) -> Array:
    """The mean of each payment's stratum, over both arms. Small strata count as one."""
    stratum = np.where(np.bincount(stratum)[stratum] < _MIN_STRATUM, 0, stratum + 1)
    means: Array = np.bincount(stratum, outcome) / np.maximum(np.bincount(stratum), 1)
    return means.take(stratum)


def _levelled(y: Array, x: Array, rate: Array) -> Array:
    levelled: Array = y - (rate - np.average(rate, weights=x)) * x
    return levelled


def _ratio(customer: Array, y: Array, x: Array) -> Ratio:
    y, x = np.bincount(customer, y), np.bincount(customer, x)
    value, weight = y.sum() / x.sum(), (x / x.sum()) ** 2
    variance = np.sum(((y - value * x) / (x.sum() - x)) ** 2)
    return Ratio(float(value), float(variance), float(weight.sum() ** 2 / np.sum(weight**2)))


def _difference(control: Ratio, treatment: Ratio, z: float) -> Interval:
    """Student's t, by Satterthwaite: a few very large customers leave few degrees of freedom."""
    value, variance = treatment.value - control.value, control.variance + treatment.variance
    doubt = sum(arm.variance**2 / arm.customers for arm in (control, treatment))
    reach = -float(stdtrit(variance**2 / doubt, ndtr(-z))) * variance**0.5 if doubt else 0.0
    return Interval(*(round(end, 4) for end in (value, value - reach, value + reach)))
