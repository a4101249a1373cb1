"""A discrete hidden variable is summed out whenever its range is finite, however it is written."""

import numpy as np
import pymc as pm
import pytensor.tensor as pt
import pytest
from pytest import approx
from scipy import special, stats

import pmmle

Y = np.array([0.4, 2.2, 3.1, 5.3, 4.6, 1.2])
K = np.arange(-5, 120)


@pytest.mark.slow
def test_abundance_from_repeated_counts():
    counts = [
        (2, 3, 1),
        (0, 1, 0),
        (4, 3, 5),
        (1, 2, 2),
        (3, 1, 2),
        (0, 0, 1),
        (5, 4, 3),
        (2, 2, 1),
    ]
    with pm.Model() as model:
        n = pm.Truncated("N", pm.Poisson.dist(pm.Gamma("lam", 2, 0.5)), upper=50, shape=8)
        pm.Binomial("counts", n[:, None], pm.Beta("p", 1, 1), observed=np.array(counts))
    fit = pmmle.fit(model)
    assert fit.summary()["estimate"].tolist() == approx([3.44504, 0.580545], rel=1e-5)
    assert fit.loglik == approx(-36.783271, abs=1e-6)


def within(weights, lower, upper):
    kept = weights * ((lower <= K) & (upper >= K))
    return kept / kept.sum()


def thinned():
    total = pm.Truncated("total", pm.Poisson.dist(4), upper=7, shape=6)
    return pm.Binomial.dist(total, 0.5)


def either():
    def choose(large, size):
        return pt.switch(large, *(pm.Binomial.dist(n, 0.5, size=size) for n in (6, 3)))

    return pm.CustomDist.dist(
        pm.Bernoulli("large", 0.5, shape=6), dist=choose, dtype="int64", shape=6
    )


RANGES = {
    "truncated": (
        lambda: pm.Truncated.dist(pm.Poisson.dist(3), 2, 6, shape=6),
        within(stats.poisson.pmf(K, 3), 2, 6),
    ),
    "typed as a float": (
        lambda: pm.Truncated.dist(pm.Geometric.dist(0.3), upper=6, shape=6),
        within(stats.geom.pmf(K, 0.3), 1, 6),
    ),
    "censored": (
        lambda: pm.Censored.dist(pm.Poisson.dist(3), None, 4, shape=6),
        stats.poisson.pmf(K, 3) * (K < 4) + stats.poisson.sf(3, 3) * (K == 4),
    ),
    "hypergeometric": (
        lambda: pm.HyperGeometric.dist(N=10, k=7, n=5, shape=6),
        stats.hypergeom.pmf(K, 10, 7, 5),
    ),
    "beta-binomial": (
        lambda: pm.BetaBinomial.dist(n=7, alpha=2, beta=3, shape=6),
        stats.betabinom.pmf(K, 7, 2, 3),
    ),
    "ordered": (
        lambda: pm.OrderedLogistic.dist(np.zeros(6), np.array([-1.0, 1.0])),
        np.select([K == 0, K == 1, K == 2], np.diff(special.expit([-np.inf, -1, 1, np.inf]))),
    ),
    "extra zeros": (
        lambda: pm.ZeroInflatedBinomial.dist(0.75, 5, 0.5, shape=6),
        0.75 * stats.binom.pmf(K, 5, 0.5) + 0.25 * (K == 0),
    ),
    "with a gap": (
        lambda: pm.Mixture.dist(
            [0.5, 0.5], [pm.DiscreteUniform.dist(-2, 5), pm.DiracDelta.dist(100)], shape=6
        ),
        (within(1, -2, 5) + (K == 100)) / 2,
    ),
    "bounded by another": (
        thinned,
        stats.binom.pmf(K[:, None], K.clip(0), 0.5) @ within(stats.poisson.pmf(K, 4), 0, 7),
    ),
    "chosen by another": (either, (stats.binom.pmf(K, 6, 0.5) + stats.binom.pmf(K, 3, 0.5)) / 2),
}


def noisy(declare):
    with pm.Model() as model:
        z = model.register_rv(declare(), "z")
        pm.Normal("y", pm.Normal("shift") + z, 1, observed=Y)
    return model


@pytest.mark.parametrize(("declare", "weights"), RANGES.values(), ids=RANGES)
def test_a_finite_range_is_summed_out(declare, weights):
    fit = pmmle.fit(noisy(declare), starts=1)
    rows = stats.norm.pdf(Y[:, None], fit.params["shift"].item() + K) @ weights
    assert fit.loglik == approx(np.log(rows).sum(), abs=1e-9)
    assert fit.latent["z_value"][[0, -1]].values.tolist() == K[weights > 0][[0, -1]].tolist()


def test_a_value_whose_probability_rounds_to_zero_at_the_start_is_kept():
    with pm.Model() as model:
        z = pm.Censored("z", pm.Poisson.dist(pm.Gamma("lam", 1, 1)), None, 300, shape=3)
        pm.Normal("y", z, 1, observed=[280, 290, 301])
    fit = pmmle.fit(model, initvals={"lam": 280}, starts=1)
    assert fit.latent["z"].idxmax("z_value").values.tolist() == [280, 290, 300]


@pytest.mark.parametrize(
    ("declare", "reason"),
    [
        (lambda: pm.Truncated.dist(pm.Poisson.dist(3), lower=2), "no known limit"),
        (lambda: pm.DiscreteWeibull.dist(0.1, 5), "no known limit"),
        (lambda: pm.DiscreteUniform.dist(0, pt.floor(pm.Gamma("top", 1, 2))), "a parameter sets"),
        (lambda: pm.Multinomial.dist(6, np.ones(6) / 6), "one joint distribution"),
        (lambda: pm.Binomial.dist(pm.Bernoulli("n", 0.5, shape=3).sum(), 0.5), "too many other"),
    ],
)
def test_any_other_range_is_refused(declare, reason):
    with pytest.raises(pmmle.InputError, match=f"'z' cannot be summed out: .*{reason}"):
        pmmle.fit(noisy(declare))
