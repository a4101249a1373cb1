"""A fit with standard errors, beside ``pm.find_MAP(compute_hessian=True)`` under flat priors.

Each side runs in a new process, after its imports, with an empty compile cache ("cold") and then
with the one that it filled ("warm"). Both get the same starting point.
"""

import json
import os
import resource
import subprocess
import sys
import tempfile
import time

import numpy as np

from benchmarks.harness import Comparison


def regression(pm, rng, rows, columns, outcome):
    x = rng.normal(size=(rows, columns))
    signal = x @ rng.normal(0, 1 / np.sqrt(columns), columns)
    linear = pm.Normal("a", 0, 10) + x @ pm.Normal("b", 0, 10, shape=columns)
    if outcome == "normal":
        pm.Normal("y", linear, pm.HalfNormal("sigma"), observed=rng.normal(signal))
    elif outcome == "logistic":
        pm.Bernoulli("y", logit_p=linear, observed=rng.logistic(signal) > 0)
    else:
        mu, counts = pm.math.exp(linear), rng.poisson(np.exp(signal) * rng.gamma(4, 1 / 4, rows))
        pm.NegativeBinomial("y", mu=mu, alpha=pm.HalfNormal("alpha", 4), observed=counts)


def gamma(pm, rng):
    pm.Gamma("y", pm.HalfNormal("shape"), pm.HalfNormal("rate"), observed=rng.gamma(4, 2, 250))


def growth(pm, rng):
    t = np.linspace(0, 5, 40)
    curve = pm.HalfNormal("top", 5) * (1 - pm.math.exp(-pm.HalfNormal("rate") * t))
    pm.Normal("y", curve, pm.HalfNormal("sigma"), observed=rng.normal(4 * (1 - np.exp(-t)), 0.2))


def group_means(pm, rng, groups):
    group = np.repeat(np.arange(groups), 25)
    means = pm.Normal("mu", shape=groups)[group]
    pm.Normal("y", means, pm.HalfNormal("sigma"), observed=rng.normal(np.sin(group)))


SMALL = {
    "Linear regression, 200 rows, 5 parameters": lambda *a: regression(*a, 200, 3, "normal"),
    "Logistic regression, 200 rows, 8 parameters": lambda *a: regression(*a, 200, 7, "logistic"),
    "Gamma, 250 values": gamma,
    "Growth curve, 40 rows": growth,
}
LARGE = {
    "Linear regression, 200,000 rows, 10 parameters": lambda *a: regression(
        *a, 200_000, 8, "normal"
    ),
    "Linear regression, 200,000 rows, 50 parameters": lambda *a: regression(
        *a, 200_000, 48, "normal"
    ),
    "Logistic, 200,000 rows, 10 parameters": lambda *a: regression(*a, 200_000, 9, "logistic"),
    "Logistic, 200,000 rows, 50 parameters": lambda *a: regression(*a, 200_000, 49, "logistic"),
    "Negative binomial, 200,000 rows, 20 parameters": lambda *a: regression(
        *a, 200_000, 18, "counts"
    ),
}
WIDE = {"Group means, 50,000 rows, 2,000 parameters": lambda *a: group_means(*a, 1999)}


def measure(side, work):
    import arviz  # noqa: F401
    import pymc as pm

    import pmmle.graph.solving

    with pm.Model() as model:
        (SMALL | LARGE | WIDE)[work](pm, np.random.default_rng(7))
    fit, flat = pmmle.fit, pmmle.flat(model) if side == "peer" else None
    began = time.perf_counter()
    if side == "peer":
        options = {"jitter": False, "return_inferencedata": True, "progressbar": False}
        result = pm.find_MAP(model=flat, compute_hessian=True, **options)
        loglik = -float(result.optimizer_result["fun"])
    else:
        result = fit(model, progressbar=False)
        loglik, _ = result.loglik, result.se
    seconds = time.perf_counter() - began
    return seconds, loglik, resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1e6


def in_new_process(side, work, cache):
    environment = os.environ | {"PYTENSOR_FLAGS": f"base_compiledir={cache}"}
    command = [sys.executable, "-m", "benchmarks.models", side, work]
    return json.loads(
        subprocess.run(command, env=environment, capture_output=True, check=True).stdout
    )


def comparisons(options):
    for work in filter(options.wanted, SMALL | LARGE):
        with tempfile.TemporaryDirectory() as ours, tempfile.TemporaryDirectory() as theirs:
            for state, target in ("cold", 5), ("warm", 2):
                seconds, loglik, _ = in_new_process("pmmle", work, ours)
                peer_seconds, peer_loglik, _ = in_new_process("peer", work, theirs)
                if state == "warm" or work in SMALL:
                    check = f"loglik {loglik - peer_loglik:+.0e}"
                    yield Comparison(
                        f"{work}, {state}", "find_MAP", seconds, peer_seconds, target, check
                    )
    for work in filter(options.wanted, WIDE):
        with tempfile.TemporaryDirectory() as cache:
            seconds, _, gigabytes = in_new_process("pmmle", work, cache)
        yield Comparison(work, None, seconds, None, check=f"peak memory {gigabytes:.2f} GB")


if __name__ == "__main__":
    print(json.dumps(measure(*sys.argv[1:])))
