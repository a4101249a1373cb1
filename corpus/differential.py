"""pmmle beside a many-start SciPy search, on PyMC's likelihoods and seeded data.

``python -m corpus.differential [ROUNDS]`` fits each likelihood in each setting and prints a tally.
"""

import argparse
import itertools
import time
import warnings
from collections import Counter
from typing import NamedTuple

import numpy as np
import pymc as pm
from scipy import optimize, special, stats

import pmmle

ROWS = 5, 8, 20, 50, 200
PEER_STARTS = 12
# SciPy's logs and logits stay within this. Further out its gamma functions cancel.
FARTHEST = 12.0
# An end with a row whose log density is this much above any at the true values is a spike.
SPIKE = 5.0

LINKS = {"real": lambda u: u, "positive": np.exp, "share": special.expit}
PYMC_LINKS = {"real": lambda u: u, "positive": pm.math.exp, "share": pm.math.sigmoid}
PRIORS = {
    "real": lambda name: pm.Normal(name, 0, 10),
    "positive": lambda name: pm.HalfNormal(name, 5),
    "share": lambda name: pm.Beta(name, 2, 2),
}


class Law(NamedTuple):
    """PyMC's distribution and SciPy's. In a regression, the first parameter follows x."""

    pymc: object
    parameters: dict
    scipy: object
    constants: dict = {}  # noqa: RUF012


class Inflated(NamedTuple):
    """Counts with extra zeros or, behind a hurdle, with a share of zeros of their own."""

    psi: float
    counts: object
    arguments: tuple
    hurdle: bool = False

    def logpmf(self, y):
        own, zero = (self.counts.logpmf(at, *self.arguments) for at in (y, 0))
        if self.hurdle:
            return np.where(y == 0, np.log1p(-self.psi), np.log(self.psi / -np.expm1(zero)) + own)
        return np.logaddexp(np.where(y == 0, np.log1p(-self.psi), -np.inf), np.log(self.psi) + own)

    def rvs(self, size, random_state):
        least = self.counts.cdf(0, *self.arguments) * self.hurdle
        counts = self.counts.ppf(random_state.uniform(least, 1, size), *self.arguments)
        return counts * (random_state.random(size) < self.psi)


class Bound(NamedTuple):
    """A SciPy distribution with its arguments. Freezing it would cost more than evaluating it."""

    law: object
    arguments: tuple

    def logpmf(self, y):
        return self.law.logpmf(y, *self.arguments)

    def rvs(self, size, random_state):
        return self.law.rvs(*self.arguments, size=size, random_state=random_state)


def log_density(distribution, y):
    if isinstance(distribution, Bound) and hasattr(distribution.law, "logpdf"):
        return distribution.law.logpdf(y, *distribution.arguments)
    return distribution.logpmf(y)


def law(pymc, scipy, arguments, constants=None, **parameters):
    def bind(*values):
        return Bound(scipy, arguments(*values))

    return Law(pymc, parameters, arguments if scipy is None else bind, constants or {})


def same(*values):
    return values


R, P, S = "real", "positive", "share"
# fmt: off
LAWS = {
    "Normal": law(pm.Normal, stats.norm, same, mu=R, sigma=P),
    "StudentT2": law(pm.StudentT, stats.t, lambda m, s: (2, m, s), {"nu": 2}, mu=R, sigma=P),
    "StudentT": law(pm.StudentT, stats.t, lambda m, s, nu: (nu, m, s), mu=R, sigma=P, nu=P),
    "Cauchy": law(pm.Cauchy, stats.cauchy, same, alpha=R, beta=P),
    "Laplace": law(pm.Laplace, stats.laplace, same, mu=R, b=P),
    "AsymmetricLaplace": law(pm.AsymmetricLaplace, stats.laplace_asymmetric,
                             lambda m, b, k: (k, m, 1 / b), mu=R, b=P, kappa=P),
    "Logistic": law(pm.Logistic, stats.logistic, same, mu=R, s=P),
    "Gumbel": law(pm.Gumbel, stats.gumbel_r, same, mu=R, beta=P),
    "Moyal": law(pm.Moyal, stats.moyal, same, mu=R, sigma=P),
    "SkewNormal": law(pm.SkewNormal, stats.skewnorm, lambda m, s, a: (a, m, s),
                      mu=R, sigma=P, alpha=R),
    "ExGaussian": law(pm.ExGaussian, stats.exponnorm, lambda m, s, nu: (nu / s, m, s),
                      mu=R, sigma=P, nu=P),
    "VonMises": law(pm.VonMises, stats.vonmises, lambda m, k: (k, m), mu=R, kappa=P),
    "TruncatedNormal": law(pm.TruncatedNormal, stats.truncnorm,
                           lambda m, s: (-m / s, np.inf, m, s), {"lower": 0}, mu=R, sigma=P),
    "LogNormal": law(pm.LogNormal, stats.lognorm, lambda m, s: (s, 0, np.exp(m)), mu=R, sigma=P),
    "HalfNormal": law(pm.HalfNormal, stats.halfnorm, lambda s: (0, s), sigma=P),
    "HalfCauchy": law(pm.HalfCauchy, stats.halfcauchy, lambda s: (0, s), beta=P),
    "Exponential": law(pm.Exponential, stats.expon, lambda lam: (0, 1 / lam), lam=P),
    "Gamma": law(pm.Gamma, stats.gamma, lambda b, a: (a, 0, 1 / b), beta=P, alpha=P),
    "InverseGamma": law(pm.InverseGamma, stats.invgamma, lambda b, a: (a, 0, b), beta=P, alpha=P),
    "Weibull": law(pm.Weibull, stats.weibull_min, lambda b, a: (a, 0, b), beta=P, alpha=P),
    "Wald": law(pm.Wald, stats.invgauss, lambda m, lam: (m / lam, 0, lam), mu=P, lam=P),
    "Rice": law(pm.Rice, stats.rice, lambda nu, s: (nu / s, 0, s), nu=P, sigma=P),
    "Pareto": law(pm.Pareto, stats.pareto, lambda m, a: (a, 0, m), m=P, alpha=P),
    "Uniform": law(pm.Uniform, stats.uniform, lambda top: (0, top), {"lower": 0}, upper=P),
    "Triangular": law(pm.Triangular, stats.triang, same, {"lower": 0, "upper": 1}, c=S),
    "Beta": law(pm.Beta, stats.beta, lambda m, nu: (m * nu, (1 - m) * nu), mu=S, nu=P),
    "Bernoulli": law(pm.Bernoulli, stats.bernoulli, same, p=S),
    "Binomial": law(pm.Binomial, stats.binom, lambda p: (10, p), {"n": 10}, p=S),
    "BetaBinomial": law(pm.BetaBinomial, stats.betabinom, lambda a, b: (10, a, b), {"n": 10},
                        alpha=P, beta=P),
    "Geometric": law(pm.Geometric, stats.geom, same, p=S),
    "Poisson": law(pm.Poisson, stats.poisson, same, mu=P),
    "NegativeBinomial": law(pm.NegativeBinomial, stats.nbinom, lambda m, a: (a, a / (a + m)),
                            mu=P, alpha=P),
    "ZeroInflatedPoisson": law(pm.ZeroInflatedPoisson, None,
                               lambda m, psi: Inflated(psi, stats.poisson, (m,)), mu=P, psi=S),
    "ZeroInflatedBinomial": law(pm.ZeroInflatedBinomial, None,
                                lambda p, psi: Inflated(psi, stats.binom, (10, p)), {"n": 10},
                                p=S, psi=S),
    "ZeroInflatedNegativeBinomial": law(
        pm.ZeroInflatedNegativeBinomial, None,
        lambda m, a, psi: Inflated(psi, stats.nbinom, (a, a / (a + m))), mu=P, alpha=P, psi=S),
    "HurdlePoisson": law(pm.HurdlePoisson, None,
                         lambda m, psi: Inflated(psi, stats.poisson, (m,), True), mu=P, psi=S),
}
# fmt: on


class Case(NamedTuple):
    law: str
    rows: int
    regression: bool
    outliers: bool
    seed: int

    def distribution(self, u, x):
        """Return SciPy's distribution, given unconstrained values. The last is the slope."""
        own = LAWS[self.law]
        first = u[0] + u[-1] * x if self.regression else u[0]
        values = zip([first, *u[1:]], own.parameters.values(), strict=False)
        return own.scipy(*(LINKS[kind](value) for value, kind in values))

    def data(self):
        rng = np.random.default_rng([self.seed, self.rows, *self.law.encode()])
        x, size = rng.normal(size=self.rows), len(LAWS[self.law].parameters) + self.regression
        truth = rng.normal(0.5, 0.5, size)
        y = self.distribution(truth, x).rvs(self.rows, rng)
        if self.outliers:
            # A fifth of the rows come from far along the first parameter, at one end of x.
            shift = 8.0 if next(iter(LAWS[self.law].parameters.values())) == R else 2.5
            odd = np.argsort(x)[-max(self.rows // 5, 1) :]
            y[odd] = self.distribution(truth + shift * (np.arange(size) == 0), x).rvs(
                self.rows, rng
            )[odd]
        if self.law == "VonMises":
            y = np.angle(np.exp(1j * y))
        return x, y.clip(1e-9, 1 - 1e-9) if self.law == "Beta" else y, truth

    def model(self, x, y):
        own = LAWS[self.law]
        with pm.Model() as model:
            (first, kind), *others = own.parameters.items()
            if self.regression:
                value = PYMC_LINKS[kind](pm.Normal("a", 0, 5) + pm.Normal("slope", 0, 5) * x)
            else:
                value = PRIORS[kind](first)
            values = {first: value} | {name: PRIORS[kind](name) for name, kind in others}
            own.pymc("y", **values, **own.constants, observed=y)
        return model

    def peer(self, x, y, truth):
        """Return the highest log-likelihood that SciPy reaches, short of an infinite spike."""
        rng, kinds = np.random.default_rng(self.seed), list(LAWS[self.law].parameters.values())
        bounds = [(None, None) if kind == R else (-FARTHEST, FARTHEST) for kind in kinds]
        bounds += [(None, None)] * self.regression

        def loss(u):
            total = log_density(self.distribution(u, x), y).sum()
            return -total if np.isfinite(total) else 1e300

        def climb(start):
            options = {"xatol": 1e-6, "fatol": 1e-8, "maxfev": 250 * len(start)}
            return optimize.minimize(
                loss, start, method="Nelder-Mead", bounds=bounds, options=options
            )

        def densest(u):
            return log_density(self.distribution(u, x), y).max()

        scattered = truth + rng.normal(0, 2, (20 * PEER_STARTS, len(truth))).clip(-8, 8)
        starts = [u for u in [truth, *scattered] if loss(u) < 1e300][:PEER_STARTS]
        ends = sorted(map(climb, starts), key=lambda end: end.fun)
        return next((-end.fun for end in ends if densest(end.x) < densest(truth) + SPIKE), -np.inf)


def judge(case):
    """Return what became of one case, and the details if that is a fault."""
    with warnings.catch_warnings(action="ignore"), np.errstate(all="ignore"):
        x, y, truth = case.data()
        began = time.process_time()
        try:
            fit = pmmle.fit(case.model(x, y), progressbar=False)
        except (pmmle.InputError, pmmle.FitError) as error:
            return "refused", str(error)
        seconds, table = time.process_time() - began, fit.summary()
        gap = case.peer(x, y, truth) - fit.loglik
    details = f"{seconds:.1f} s, SciPy higher by {gap:.2g}, {table['status'].to_dict()}"
    if (table["status"] == "ok").ne(table["se"] > 0).any():
        return "FAULT: ok without an error", details
    if "higher peak may exist" in repr(fit).replace("\n", " "):
        return "said to be uncertain", details
    # A shape on its way to infinity is stopped up to 0.01 short of its limit.
    if gap > (1e-3 if fit.converged else 1e-2) and (table["status"] == "ok").any():
        return "FAULT: ok, and below SciPy", details
    if not fit.converged:
        return "unbounded" if "unbounded" in set(table["status"]) else "unconverged", details
    return "converged, and no lower than SciPy", details


def cases(rounds=1, laws=LAWS):
    """Yield each law in each setting. Five rounds give each setting every number of rows."""
    settings = list(itertools.product(laws, (False, True), (False, True)))
    for seed in range(rounds):
        for name, regression, outliers in settings:
            turn = list(LAWS).index(name) + 2 * regression + outliers + seed
            yield Case(name, ROWS[turn % len(ROWS)], regression, outliers, seed)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("rounds", type=int, nargs="?", default=5)
    parser.add_argument("--laws", nargs="+", default=list(LAWS), choices=LAWS, metavar="LAW")
    options, tally = parser.parse_args(), Counter()
    for case in cases(options.rounds, options.laws):
        try:
            outcome, details = judge(case)
        except Exception as error:
            outcome, details = "FAULT: traceback", repr(error)[:200]
        tally[outcome] += 1
        print(tuple(case), outcome, details, sep=" | ", flush=True)
    print(*(f"{count:4} {outcome}" for outcome, count in tally.most_common()), sep="\n")
