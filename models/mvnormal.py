"""A multivariate normal: the average, and the mean outer product of the deviations."""

import numpy as np
import pymc as pm

rng = np.random.default_rng(1)
x = rng.multivariate_normal([1.0, -2.0], [[2.0, 1.2], [1.2, 1.0]], size=100)

with pm.Model(coords={"feature": ["a", "b"], "other": ["a", "b"]}) as model:
    mu = pm.Normal("mu", 0, 10, dims="feature")
    chol, _, _ = pm.LKJCholeskyCov(
        "chol", n=2, eta=1, sd_dist=pm.HalfNormal.dist(5), store_in_trace=False
    )
    pm.Deterministic("cov", chol @ chol.T, dims=("feature", "other"))
    pm.MvNormal("x", mu, chol=chol, observed=x)

deviations = x - x.mean(axis=0)
formula = {"mu": x.mean(axis=0), "cov": deviations.T @ deviations / len(x)}
