"""Random effects beside statsmodels' ``MixedLM``, and how the cost grows with hidden variables."""

import resource

import numpy as np

from benchmarks.harness import Comparison, timed


def grouped(groups, slopes):
    rng = np.random.default_rng(3)
    group, x = np.repeat(np.arange(groups), 20), rng.normal(size=20 * groups)
    u = rng.multivariate_normal([0, 0], [[4, 0.5], [0.5, 1]], groups)[group]
    return group, x, rng.normal(1 + 2 * x + u[:, 0] + slopes * u[:, 1] * x)


def mixed_model(group, x, y, slopes):
    import pymc as pm

    with pm.Model() as model:
        count = int(group.max()) + 1
        if slopes:
            chol, _, _ = pm.LKJCholeskyCov("chol", n=2, eta=1, sd_dist=pm.Exponential.dist(1))
            u = pm.MvNormal("u", np.zeros(2), chol=chol, shape=(count, 2))
            effect = u[group, 0] + u[group, 1] * x
        else:
            effect = pm.Normal("u", 0, pm.HalfNormal("sd"), shape=count)[group]
        pm.Normal("y", pm.Normal("a") + pm.Normal("b") * x + effect, pm.HalfNormal("s"), observed=y)
    return model


def change_point(rows):
    import pymc as pm

    t = np.arange(rows)
    y = np.random.default_rng(3).poisson(np.where(t < rows / 3, 3, 2))
    with pm.Model() as model:
        early = pm.DiscreteUniform("tau", 0, rows) > t
        pm.Poisson("y", pm.math.switch(early, pm.HalfNormal("a"), pm.HalfNormal("b")), observed=y)
    return model


def comparisons(options):
    from statsmodels.regression.mixed_linear_model import MixedLM

    import pmmle

    def fit(model):
        return timed(lambda: pmmle.fit(model, progressbar=False), repeats=1)

    # Imports and the one Numba kernel are not part of the work.
    fit(mixed_model(*grouped(20, True), True))
    for groups, slopes in (18, False), (5_000, False), (5_000, True):
        kind = "Correlated slopes" if slopes else "Random intercepts"
        work = f"{kind}, {groups:,} groups, {20 * groups:,} rows"
        if options.wanted(work):
            group, x, y = grouped(groups, slopes)
            seconds, ours = fit(mixed_model(group, x, y, slopes))
            memory = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1e6
            design = np.c_[np.ones(len(x)), x]
            peer_seconds, theirs = timed(
                lambda: MixedLM(y, design, group, design if slopes else None).fit(reml=False),  # noqa: B023
                repeats=1,
            )
            check = f"loglik {ours.loglik - theirs.llf:+.0e}, peak memory {memory:.2f} GB"
            yield Comparison(work, "MixedLM", seconds, peer_seconds, 2, check)
    for groups in 20_000, 50_000:
        if options.wanted(work := f"Random intercepts, {groups:,} groups"):
            seconds, _ = fit(mixed_model(*grouped(groups, False), False))
            yield Comparison(
                work, None, seconds, None, check=f"{seconds / groups * 1e3:.2f} ms a group"
            )
    for rows in 100_000, 1_000_000:
        if options.wanted(work := f"Change point, {rows:,} rows"):
            seconds, _ = fit(change_point(rows))
            yield Comparison(
                work, None, seconds, None, check=f"{seconds / rows * 1e6:.1f} µs a row"
            )
