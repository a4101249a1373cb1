"""Small inputs on which common optimisers and mixture tools report success with a wrong answer."""

import numpy as np
import pymc as pm
from scipy import stats

from pmmle import Bernoulli, Categorical, Mixture, MvNormal, Normal

RNG = np.random.default_rng(0)
WITH_GAPS = np.where(np.arange(30) % 3, RNG.normal(size=30), np.nan)
HEADS = RNG.binomial(10, np.where(RNG.random(100) < 0.4, 0.2, 0.7))


def normal(y):
    pm.Normal("y", pm.Normal("mu"), pm.HalfNormal("sigma"), observed=y)


def binomial(successes, trials):
    pm.Binomial("y", trials, pm.Beta("p", 2, 2), observed=successes)


def logistic(x, y):
    pm.Bernoulli("y", logit_p=pm.Normal("a") + x @ pm.Normal("b", shape=x.shape[1]), observed=y)


def prior_on_the_datas_scale():
    sigma = pm.HalfNormal("sigma")
    pm.Normal("y", pm.Normal("mu", 0, sigma), sigma, observed=[9, 10, 11])


def only_a_sum():
    pm.Normal("y", pm.Deterministic("sum", pm.Normal("a") + pm.Normal("b")), 1, observed=[1, 2, 3])


def coins():
    both = pm.Binomial.dist(10, pm.Beta("p", 1, 1, shape=2))
    pm.Mixture("y", pm.Dirichlet("w", np.ones(2)), both, observed=HEADS)


def explicit_coins():
    z = pm.Categorical("z", pm.Dirichlet("w", np.ones(2)), shape=len(HEADS))
    pm.Binomial("y", 10, pm.Beta("p", 1, 1, shape=2)[z], observed=HEADS)


def intercepts(y, size=2):
    u = pm.Normal("u", pm.Normal("mu"), pm.HalfNormal("between"), shape=len(y) // size)
    pm.Normal("y", u[np.arange(len(y)) // size], pm.HalfNormal("within"), observed=y)


def quantiles(count):
    return stats.norm.ppf((np.arange(count) + 0.5) / count)


MODELS = {
    "far_from_the_prior": lambda: normal(np.random.default_rng(0).normal(5e4, 1e4, 100)),
    "timestamps": lambda: normal(1.7e9 + np.arange(1, 6)),
    "prior_on_the_datas_scale": prior_on_the_datas_scale,
    "three_in_twenty": lambda: binomial(3, 20),
    "none_in_twelve": lambda: binomial(0, 12),
    "only_a_sum": only_a_sum,
    "separation": lambda: logistic(np.arange(1.0, 7)[:, None], [0, 0, 0, 1, 1, 1]),
    "constant_data": lambda: normal([5.0, 5.0, 5.0]),
    "missing_cells": lambda: normal(WITH_GAPS),
    "coins": coins,
    "explicit_coins": explicit_coins,
    "random_intercepts": lambda: intercepts([1, 3, 4, 6, 7, 9, 10, 12]),
    "no_group_variance": lambda: intercepts([1, 12, 4, 10, 7, 9, 3, 6]),
}
FAMILIES = {
    "lone_point": (Mixture(Normal(), 2), [*range(1, 10), 40]),
    "flat_ridge": (Mixture(Normal(), 2), [*quantiles(160), *quantiles(40) + 2]),
    "two_runs": (Mixture(Normal(), 2), [*range(4), *range(10, 16)]),
    "three_patterns": (Mixture(Bernoulli(), 2), np.repeat(np.eye(3).repeat(3, 1), [12, 10, 8], 0)),
    "two_items": (Mixture(Bernoulli(), 2), RNG.random((300, 2)) < RNG.random((300, 1))),
    "mixed_levels": (Mixture(Categorical(), 2), RNG.binomial([1, 2, 4], RNG.random((300, 1)))),
    "one_missing_cell": (MvNormal(), [[1, 1], [2, 3], [3, 2], [4, 4], [10, np.nan]]),
    "labels": (Categorical(), ["red", "blue", "red", "green"]),
}
