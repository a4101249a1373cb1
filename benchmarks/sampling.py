"""Effective draws per second: compare_bayes beside pm.sample on the plain model.

Both sides draw 4 chains of 1,000 under the same priors, on all cores, with a warm compile cache.
Each time is scaled to 1,000 effective draws of the worst parameter. pmmle's includes the fit.
"""

import os

import arviz as az
import numpy as np
import pymc as pm

import pmmle
from benchmarks.harness import Comparison, timed

SEED = 0


def per_thousand(job, names):
    """Return the seconds for 1,000 effective draws, the draws, and their diagnostics in words."""
    seconds, idata = timed(job, repeats=1)
    summary = az.summary(idata, var_names=names, round_to="none")
    ess = summary["ess_bulk"].min()
    return 1000 * seconds / ess, idata, f"ESS {ess:.0f}, R-hat {summary['r_hat'].max():.3f}"


def plain(model, draws=1000, **options):
    cores = min(4, os.cpu_count())
    return pm.sample(
        draws,
        tune=draws,
        chains=4,
        cores=cores,
        model=model,
        random_seed=SEED,
        quiet=True,
        **options,
    )


def ours(*fitted, **options):
    return pmmle.compare_bayes(pmmle.fit(*fitted, progressbar=False), **options).idata


def row(work, peer, our_side, their_side, target):
    (our_time, our_draws, our_words), (their_time, their_draws, their_words) = our_side, their_side
    # Sorting makes the check blind to labels, which plain chains may number differently.
    a, b = (
        np.sort(idata["posterior"]["mu"].to_numpy().reshape(4000, -1))
        for idata in (our_draws, their_draws)
    )
    gap = np.max(np.abs(a.mean(axis=0) - b.mean(axis=0)) / a.std(axis=0))
    check = f"{our_words} against {their_words}; means {gap:.2f} sd apart"
    return Comparison(f"1,000 effective draws: {work}", peer, our_time, their_time, target, check)


def large_family():
    x = np.random.default_rng(SEED).normal(5, 2, 200_000)
    family, names = pmmle.Normal(), ["mu", "sigma"]
    model = pmmle.to_pymc(family, x)
    timed(lambda: (ours(family, x), plain(model, 5)), repeats=1)
    sides = per_thousand(lambda: ours(family, x), names), per_thousand(lambda: plain(model), names)
    yield row("Normal family, 200,000 rows", "pm.sample", *sides, 10)


def mixture():
    rng = np.random.default_rng(SEED)
    x = rng.normal(3.0 * (rng.random(500) < 0.4))
    family, names = pmmle.Mixture(pmmle.Normal(), 2), ["w", "mu", "sigma"]
    model = pmmle.to_pymc(family, x)
    timed(lambda: (ours(family, x, draws=5), ours(model, draws=5), plain(model, 5)), repeats=1)
    as_family = per_thousand(lambda: ours(family, x), names)
    as_model = per_thousand(lambda: ours(model), names)
    switching = per_thousand(lambda: plain(model), names)
    # Chains that all start in one labelling do not switch, so this row shows speed alone.
    steered = per_thousand(lambda: plain(model, initvals={"mu": [-1.0, 4.0]}), names)
    work = "two normals 3 sd apart, 500 rows"
    yield row(f"{work}, as a family", "pm.sample", as_family, switching, 10)
    yield row(f"{work}, as a PyMC model", "pm.sample", as_model, switching, 10)
    yield row(
        f"{work}, as a family", "pm.sample started in one labelling", as_family, steered, None
    )


def comparisons(options):
    for name, rows in {"Normal family": large_family, "two normals": mixture}.items():
        if options.wanted(name):
            yield from rows()
