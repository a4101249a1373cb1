"""Ordinary PyMC models on which a search or a verdict can go wrong in silence.

Each function declares its variables in the model in context.
"""

from functools import partial

import numpy as np
import pymc as pm
import pytensor.tensor as pt
from pymc.distributions import transforms

# Several peaks

STUDIES, STUDY_ERRORS = np.array([-2.74, 0.29, 0.28, 0.69]), np.array([0.91, 0.53, 0.11, 0.34])
LINE_X = np.array([4.6, 3.9, 5.7, -1.1, 2, 0.9, -0.4, 0.6, 1.6, 2.8, -0.9, 1.1])
LINE_Y = np.array([0.4, -1.3, 2.7, -1, 5.3, 2.6, 0.2, 2.3, 4.2, 6.6, -1, 3.2])
BUMP_TIMES = np.linspace(0, 20, 40)


def meta_analysis():
    sigma = pt.sqrt(pm.HalfNormal("tau") ** 2 + STUDY_ERRORS**2)
    pm.Normal("y", pm.Normal("mu", 0, 10), sigma, observed=STUDIES)


def sine_in_groups(groups=500):
    rng = np.random.default_rng(0)
    group, t = np.repeat(np.arange(groups), 4), rng.uniform(0, 10, 4 * groups)
    y = rng.normal(1 + np.sin(2.5 * t) + rng.normal(0, 0.5, groups)[group], 0.4)
    u = pm.Normal("u", 0, pm.HalfNormal("between"), shape=groups)
    mean = pm.Normal("a", 0, 10) + pt.sin(pm.HalfNormal("omega", 10) * t) + u[group]
    pm.Normal("y", mean, pm.HalfNormal("sigma"), observed=y)


def sine_data(seed):
    rng = np.random.default_rng(seed)
    t = rng.uniform(0, 40, 40)
    return t, rng.normal(2 * np.sin(rng.uniform(0.5, 4.5) * t + rng.uniform(0, 6)), 0.4)


def sine(seed=0, highest=5):
    t, y = sine_data(seed)
    angle = pm.Uniform("frequency", 0.1, highest) * t + pm.Uniform("phase", -np.pi, np.pi)
    pm.Normal("y", pm.HalfNormal("height", 5) * pt.sin(angle), pm.HalfNormal("sigma"), observed=y)


def robust_line():
    line = pm.Normal("intercept", 0, 10) + pm.Normal("slope", 0, 10) * LINE_X
    pm.StudentT("y", nu=2, mu=line, sigma=pm.HalfNormal("sigma", 5), observed=LINE_Y)


def jump_data(seed, rows):
    rng = np.random.default_rng(seed)
    x = rng.uniform(0, 10, rows)
    return x, rng.normal(1 + 0.8 * (x > 6.5))


def jump(seed=0, rows=80, order="cads"):
    x, y = jump_data(seed, rows)
    priors = {
        "c": lambda: pm.Uniform("c", 0, 10),
        "a": lambda: pm.Normal("a", 0, 10),
        "d": lambda: pm.Normal("d", 0, 10),
        "s": lambda: pm.HalfNormal("s"),
    }
    p = {name: priors[name]() for name in order}
    pm.Normal("y", p["a"] + p["d"] * (x > p["c"]), p["s"], observed=y)


def bump(seed=0):
    y = np.random.default_rng(seed).normal(size=40)
    mean = pm.Normal("h", 0, 5) * pt.exp(-((BUMP_TIMES - pm.Uniform("at", 0, 20)) ** 2) / 2)
    pm.Normal("y", mean, pm.HalfNormal("sigma"), observed=y)


def square():
    pm.Normal("y", pm.Normal("a") ** 2, 1, observed=[3, 4, 5])


# Supports

BELOW_ZERO = [-2.0, -3.0, -4.0]
POSITIVE_PRIORS = {
    "logit_normal": lambda: pm.LogitNormal("m", 0, 1),
    "beta_mixture": lambda: pm.Mixture("m", [0.5, 0.5], [pm.Beta.dist(2, 5), pm.Beta.dist(5, 2)]),
    "hurdle_gamma": lambda: pm.HurdleGamma("m", 0.5, 2, 1),
    "censored": lambda: pm.Censored("m", pm.Normal.dist(), lower=0, upper=None),
    "truncated_triangular": lambda: pm.Truncated("m", pm.Triangular.dist(0, 1, 0.5), upper=0.8),
    "beta_on_log_scale": lambda: pm.Beta("m", 2, 2, default_transform=transforms.log),
}


def positive_mean(prior="logit_normal", y=BELOW_ZERO):
    pm.Normal("y", POSITIVE_PRIORS[prior](), 1, observed=y)


PAIRS = np.random.default_rng(0).multivariate_normal([0, 0], [[9, 1.2], [1.2, 1]], 40)


def bounded_spreads():
    chol, _, _ = pm.LKJCholeskyCov("chol", n=2, eta=1, sd_dist=pm.Uniform.dist(0, 2))
    pm.MvNormal("y", np.zeros(2), chol=chol, observed=PAIRS)


def known_mean():
    pm.Normal("y", pm.DiracDelta("m", 1.5), pm.HalfNormal("sigma"), observed=BELOW_ZERO)


def mean_past_its_prior():
    pm.Normal("y", pm.Uniform("mu", 0, 1), 1, observed=[4, 5, 6])


def descending_means():
    order = transforms.Ordered(ascending=False)
    pm.Normal("y", pm.Normal("mu", [3, 2, 1, 0], transform=order), 1, observed=[4, 2, 3, -1])


def ordered_shares():
    p = pm.Dirichlet("p", np.ones(4), transform=transforms.ordered, initval=[0.1, 0.2, 0.3, 0.4])
    pm.Multinomial("y", 20, p, observed=[2, 6, 4, 8])


ANGLES = np.array([2.7, 2.9, 3, 3.1, -3.1, -3, -2.8, -2.6])


def angles(prior=lambda: pm.VonMises("mu", 0, 1)):
    pm.VonMises("y", prior(), pm.HalfNormal("kappa", 10), observed=ANGLES)


# Edges set by the data

UNIFORM = np.random.default_rng(0).uniform(0, 5, 20)
REACTION_TIMES = [0.08289, 0.06611, 0.07158, 0.0453, 0.01283, 0.003184, 0.02355, 0.04196]
SHIFTED = np.array(
    [
        *(53.1, 54.9, 56.1, 57.2, 58.2, 59.1, 60, 61, 61.9, 62.9),
        *(63.9, 65, 66.1, 67.4, 68.8, 70.5, 72.4, 75, 78.7, 86.1),
    ]
)


def uniform_top():
    pm.Uniform("y", 0, pm.HalfNormal("theta", 10), observed=UNIFORM)


def serial_numbers():
    pm.DiscreteUniform("y", 1, pm.DiscreteUniform("N", 1, 1000), observed=[19, 40, 42, 60])


def binomial_size(counts=(16, 18, 22, 25, 27)):
    pm.Binomial("y", pm.Poisson("N", 100), pm.Beta("p", 1, 1), observed=counts)


def ex_gaussian():
    mu, sigma, nu = pm.Normal("mu"), pm.HalfNormal("sigma"), pm.HalfNormal("nu")
    pm.ExGaussian("y", mu=mu, sigma=sigma, nu=nu, observed=REACTION_TIMES)


def shifted_gamma(y=SHIFTED):
    def shifted(loc, shape, rate, size):
        return loc + pm.Gamma.dist(shape, rate, size=size)

    parameters = pm.Normal("loc", 0, 100), pm.HalfNormal("shape", 5), pm.HalfNormal("rate")
    pm.CustomDist("y", *parameters, dist=shifted, observed=y)


def gamma_with_a_zero():
    pm.Gamma("y", pm.HalfNormal("alpha"), pm.HalfNormal("beta"), observed=[0, 0.2, 0.5, 0.3])


# Verdicts and intervals

DETECTIONS = np.eye(12, 3, dtype=int) + np.eye(12, 3, -3, dtype=int) * (np.arange(3) < 2)


def occupancy():
    z = pm.Bernoulli("z", pm.Beta("psi", 1, 1), shape=12)
    pm.Bernoulli("y", z[:, None] * pm.Beta("p", 1, 1), observed=DETECTIONS)


def hurdle_counts():
    psi, mu, alpha = pm.Beta("psi", 1, 1), pm.HalfNormal("mu", 10), pm.HalfNormal("alpha", 10)
    pm.HurdleNegativeBinomial("y", psi, mu=mu, alpha=alpha, observed=[0, 0, 6, 0, 0, 0, 3, 8])


def even_laplace():
    pm.Laplace("y", pm.Normal("mu", 0, 10), pm.HalfNormal("b"), observed=[1, 2, 3.5, 7, 9, 20])


def quantile_data(seed):
    rng = np.random.default_rng(seed)
    x = rng.normal(size=200)
    return x, 1 + 2 * x + rng.exponential(1.5, 200) - rng.exponential(0.7, 200)


def quantile_line(seed=0):
    x, y = quantile_data(seed)
    line = pm.Normal("a", 0, 10) + pm.Normal("slope", 0, 10) * x
    shape = {"kappa": pm.HalfNormal("kappa"), "b": pm.HalfNormal("rate")}
    pm.AsymmetricLaplace("y", mu=line, **shape, observed=y)


def rice_data(seed):
    rng = np.random.default_rng(seed)
    x = rng.normal(size=8)
    return x, np.hypot(rng.normal(np.exp(0.5 + 0.4 * x)), rng.normal(size=8))


def rice_line(seed=0):
    x, y = rice_data(seed)
    nu = pt.exp(pm.Normal("a") + pm.Normal("slope") * x)
    pm.Rice("y", nu=nu, sigma=pm.HalfNormal("sigma"), observed=y)


def declared(declare, *arguments, **options):
    """Return the model that one of these functions declares."""
    with pm.Model() as model:
        declare(*arguments, **options)
    return model


MODELS = {
    declare.__name__: declare
    for declare in (
        *(meta_analysis, sine_in_groups, sine, robust_line, jump, bump, square, bounded_spreads),
        *(known_mean, mean_past_its_prior, descending_means, ordered_shares, angles, uniform_top),
        *(serial_numbers, binomial_size, ex_gaussian, shifted_gamma, gamma_with_a_zero, occupancy),
        *(hurdle_counts, even_laplace, quantile_line, rice_line),
    )
} | {f"{name}_prior": partial(positive_mean, name) for name in POSITIVE_PRIORS}
