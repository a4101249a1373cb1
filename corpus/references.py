"""The reference cases of NIST and R, as PyMC models and as families.

Their data and answers are not part of the project. `load` reads them from a folder.
"""

import json
import re

import numpy as np
import pandas as pd
import pymc as pm
import pytensor.tensor as pt

import pmmle


def answers(folder):
    return json.loads((folder / "answers.json").read_text())


def load(folder, name):
    """Return a case's answers, with its table under "data"."""
    case = answers(folder)[name]
    return case | {"name": name, "data": pd.read_csv(folder / case["file"])}


def linear(columns):
    return sum(pm.Normal(name) * np.asarray(column, float) for name, column in columns.items())


def univariate(case):
    with pm.Model() as model:
        pm.Normal("y", pm.Normal("mu"), pm.HalfNormal("sigma"), observed=case["data"]["y"])
    return model


def regression(case):
    with pm.Model() as model:
        names = {name: pm.Normal(name) for name in case["params"]} | {"exp": pt.exp}
        names |= {name: column.to_numpy(float) for name, column in case["data"].items()}
        pm.Normal("y", eval(case["formula"], names), pm.HalfNormal("sigma"), observed=names["y"])
    return model


def distribution(case):
    family = getattr(pm, re.search(r"~ (\w+)", case["model"])[1])
    with pm.Model() as model:
        family("y", *map(pm.HalfNormal, case["params"]), observed=case["data"]["serving"])
    return model


def glm(case):
    columns = pd.get_dummies(case["data"]).assign(intercept=1)
    with pm.Model() as model:
        pm.Bernoulli("y", logit_p=linear(columns[list(case["params"])]), observed=columns["low"])
    return model


def censored(case):
    data = case["data"].assign(intercept=1)
    with pm.Model() as model:
        if "scale" in case["params"]:
            scale = pm.HalfNormal("scale")
        else:
            scale = pt.exp(linear(data[["intercept", "age", "female"]]))
        times = pm.Weibull.dist(pm.HalfNormal("shape"), scale)
        upper = np.where(data["event"], np.inf, data["time"])
        pm.Censored("y", times, lower=None, upper=upper, observed=data["time"])
    return model


def mixed_model(case, centred=True):
    data = case["data"].assign(intercept=1)
    group, labels = pd.factorize(data.filter(["Batch", "Subject", "herd"]).iloc[:, 0].astype(str))
    columns = pd.get_dummies(data, columns=data.filter(["period"]).columns).rename(
        columns={"Days": "slope"}
    )
    with pm.Model(coords={"group": labels}) as model:
        sd = pm.HalfNormal("sd_group")
        if centred:
            u = pm.Normal("u", 0, sd, dims="group")
        else:
            u = pm.Deterministic("u", sd * pm.Normal("z", dims="group"), dims="group")
        mean = linear(columns.filter(list(case["params"]))) + u[group]
        if "size" in data:
            pm.Binomial("y", data["size"], logit_p=mean, observed=data["incidence"])
        else:
            y = data.filter(["Yield", "Reaction"]).iloc[:, 0]
            pm.Normal("y", mean, pm.HalfNormal("sigma"), observed=y)
    return model


MODELS = {
    "univariate": univariate,
    "linear_regression": regression,
    "nonlinear_regression": regression,
    "distribution": distribution,
    "glm": glm,
    "censored": censored,
    "mixed_model": mixed_model,
}
FAMILY_KINDS = "latent_class", "gaussian_mixture", "count_mixture", "mvn_missing"


def fit_family(case, **options):
    data, kind = case["data"], case["kind"]
    if kind == "mvn_missing":
        return pmmle.fit(pmmle.MvNormal(), data[case["columns"]], **options)
    shared = []
    if kind == "latent_class":
        family = pmmle.Categorical()
    elif kind == "count_mixture":
        family = pmmle.Binomial(case["n_trials"]) if "n_trials" in case else pmmle.Poisson()
        data, options["weights"] = data["value"], data["count"]
    else:
        form = case["covariance_type"]
        family = pmmle.MvNormal(covariance={"tied": "full", "diagonal": "diag"}.get(form, form))
        shared = ["cov"] * (form == "tied")
    return pmmle.fit(pmmle.Mixture(family, case["n_components"], shared=shared), data, **options)
