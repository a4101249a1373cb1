"""Ten dice, one roll per row, the die hidden: only the overall face shares can be learned.

Twenty rolls give 5 numbers against 59 parameters. EM ends somewhere on a level ridge, and
every point of it has the same `shares`. dice.py shows the cure.
"""

import numpy as np
import pymc as pm

rng = np.random.default_rng(1)
true_p = rng.dirichlet(np.full(6, 3), size=10)
x = rng.multinomial(1, true_p[rng.choice(10, size=20)])

with pm.Model(coords={"die": range(10), "face": range(1, 7)}) as model:
    pi = pm.Dirichlet("pi", np.ones(10), dims="die")
    p = pm.Dirichlet("p", np.ones((10, 6)), dims=("die", "face"))
    pm.Deterministic("shares", pi @ p, dims="face")
    pm.Mixture("x", pi, pm.Multinomial.dist(1, p), observed=x)


def em(x, pi, p):
    for _ in range(10):
        r = pi * np.prod(p ** x[:, None], axis=2)  # E step
        r /= r.sum(axis=1, keepdims=True)
        pi, p = r.mean(axis=0), r.T @ x  # M step
        p /= p.sum(axis=1, keepdims=True)
    return {"pi": pi, "p": p}


end = em(x, np.full(10, 1 / 10), rng.dirichlet(np.ones(6), size=10))
formula = {"shares": end["pi"] @ end["p"]}
