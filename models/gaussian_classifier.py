"""A Gaussian classifier for Fisher's irises: each species is fitted apart from the others.

A new flower goes to the species with the largest prior × density.
"""

import numpy as np
import pymc as pm
from sklearn.datasets import load_iris

iris = load_iris()
x, y = iris.data, iris.target
features = ["sepal length", "sepal width", "petal length", "petal width"]

with pm.Model(coords={"class": iris.target_names, "feature": features, "other": features}) as model:
    prior = pm.Dirichlet("prior", np.ones(3), dims="class")
    pm.Categorical("species", prior, observed=y)
    for k, name in enumerate(iris.target_names):
        mu = pm.Normal(f"mu_{name}", 0, 10, dims="feature")
        chol, _, _ = pm.LKJCholeskyCov(
            f"chol_{name}", n=4, eta=1, sd_dist=pm.HalfNormal.dist(2), store_in_trace=False
        )
        pm.Deterministic(f"cov_{name}", chol @ chol.T, dims=("feature", "other"))
        pm.MvNormal(f"x_{name}", mu, chol=chol, observed=x[y == k])

formula = {"prior": np.bincount(y) / len(y)}
for k, name in enumerate(iris.target_names):
    formula[f"mu_{name}"] = x[y == k].mean(axis=0)
    formula[f"cov_{name}"] = np.cov(x[y == k].T, ddof=0)
