"""The dice of dice.py, with the hidden die written out as `z`, as in the lecture.

pm.find_MAP holds `z` at its start and so misses. pmmle.fit sums it out, and `fit.latent` gives
each row's probability of each die.
"""

import numpy as np
import pymc as pm

rng = np.random.default_rng(1)
true_p = np.array([[8, 4, 2, 2, 2, 2], [2, 2, 7, 5, 2, 2], [1, 2, 2, 2, 4, 9]]) / 20
x = rng.multinomial(10, true_p[rng.choice(3, p=[0.5, 0.3, 0.2], size=200)])

with pm.Model(coords={"row": range(200), "die": range(3), "face": range(1, 7)}) as model:
    pi = pm.Dirichlet("pi", np.ones(3), dims="die")
    p = pm.Dirichlet("p", np.ones((3, 6)), dims=("die", "face"))
    z = pm.Categorical("z", pi, dims="row")
    pm.Multinomial("x", 10, p[z], observed=x, dims=("row", "face"))


def em(x, pi, p):
    for _ in range(2000):
        r = pi * np.prod(p ** x[:, None], axis=2)  # E step
        r /= r.sum(axis=1, keepdims=True)
        pi, p = r.mean(axis=0), r.T @ x  # M step
        p /= p.sum(axis=1, keepdims=True)
    return {"pi": pi, "p": p}


formula = em(x, np.full(3, 1 / 3), rng.dirichlet(np.full(6, 10), size=3))
