"""Two coins, ten tosses per row, the coin hidden: EM recovers the coins, up to their order."""

import numpy as np
import pymc as pm

rng = np.random.default_rng(1)
x = rng.binomial(10, rng.choice([0.8, 0.3], p=[0.6, 0.4], size=100))

with pm.Model(coords={"coin": range(2)}) as model:
    pi = pm.Dirichlet("pi", np.ones(2), dims="coin")
    p = pm.Beta("p", 1, 1, dims="coin")
    pm.Mixture("x", pi, pm.Binomial.dist(10, p), observed=x)


def em(x, pi, p):
    for _ in range(2000):
        r = pi * p ** x[:, None] * (1 - p) ** (10 - x[:, None])  # E step
        r /= r.sum(axis=1, keepdims=True)
        pi, p = r.mean(axis=0), x @ r / (10 * r.sum(axis=0))  # M step
    return {"pi": pi, "p": p}


formula = em(x, np.array([0.5, 0.5]), np.array([0.6, 0.4]))
