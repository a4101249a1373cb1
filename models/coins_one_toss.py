"""Two coins, one toss per row, the coin hidden: only the overall share of heads can be learned.

coins.py shows the cure.
"""

import numpy as np
import pymc as pm

rng = np.random.default_rng(1)
x = rng.binomial(1, rng.choice([0.8, 0.3], p=[0.6, 0.4], size=100))

with pm.Model(coords={"coin": range(2)}) as model:
    pi = pm.Dirichlet("pi", np.ones(2), dims="coin")
    p = pm.Beta("p", 1, 1, dims="coin")
    pm.Deterministic("share", pi @ p)
    pm.Mixture("x", pi, pm.Bernoulli.dist(p), observed=x)


def em(x, pi, p):
    for _ in range(10):
        r = pi * p ** x[:, None] * (1 - p) ** (1 - x[:, None])  # E step
        r /= r.sum(axis=1, keepdims=True)
        pi, p = r.mean(axis=0), x @ r / r.sum(axis=0)  # M step
    return {"pi": pi, "p": p}


end = em(x, np.array([0.5, 0.5]), np.array([0.6, 0.4]))
formula = {"share": end["pi"] @ end["p"]}
