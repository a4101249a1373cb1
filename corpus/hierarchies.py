"""The reference cases with random effects, as PyMC's users write them: centred or not, no hints.

Each function returns a model, and a function from a fit's parameters to the reference's.
"""

import numpy as np
import pandas as pd
import pymc as pm
import pytensor.tensor as pt


def effect(name, labels, centred, mean=0.0):
    """Return a normal effect for each row, with the spread ``sd_<name>``."""
    index, levels = pd.factorize(labels)
    sd = pm.HalfNormal(f"sd_{name}", 2)
    if centred:
        return pm.Normal(name, mean, sd, shape=len(levels))[index]
    return pm.Deterministic(name, mean + sd * pm.Normal(f"z_{name}", shape=len(levels)))[index]


def linear(name, columns):
    return np.asarray(columns, float) @ pm.Normal(name, 0, 5, shape=columns.shape[1])


def flattened(*names):
    return lambda params: np.concatenate([np.ravel(params[name]) for name in names])


def sleepstudy(data, centred):
    subject, days = pd.factorize(data["Subject"])[0], data["Days"].to_numpy()
    with pm.Model() as model:
        b = pm.Normal("b", [250, 0], 100)
        chol, _, _ = pm.LKJCholeskyCov("chol", n=2, eta=2, sd_dist=pm.Exponential.dist(0.1))
        if centred:
            u = pm.MvNormal("u", b, chol=chol, shape=(18, 2))
        else:
            u = pm.Deterministic("u", b + pt.dot(chol, pm.Normal("z", shape=(2, 18))).T)
        mean = u[subject, 0] + u[subject, 1] * days
        pm.Normal("y", mean, pm.HalfNormal("sigma", 50), observed=data["Reaction"])
    return model, lambda p: [*p["b"], *p["chol_stds"], p["chol_corr"][0, 1], p["sigma"]]


def penicillin(data, centred):
    with pm.Model() as model:
        mean = pm.Normal("a", 20, 10) + sum(
            effect(n, data[n], centred) for n in ("plate", "sample")
        )
        pm.Normal("y", mean, pm.Exponential("sigma", 1), observed=data["diameter"])
    return model, flattened("a", "sd_plate", "sd_sample", "sigma")


def verbagg(data, centred):
    columns = pd.get_dummies(data[["Anger", "Gender", "btype", "situ"]], drop_first=True)
    with pm.Model() as model:
        odds = pm.Normal("a", 0, 2) + linear("b", columns)
        odds += effect("id", data["id"], centred) + effect("item", data["item"], centred)
        pm.Bernoulli("y", logit_p=odds, observed=data["y"])
    return model, flattened("a", "b", "sd_id", "sd_item")


def toenail(data, centred):
    columns = data[["terbinafine", "time"]].assign(both=data["terbinafine"] * data["time"])
    with pm.Model() as model:
        odds = effect("patient", data["patient"], centred, pm.Normal("a", 0, 5))
        pm.Bernoulli("y", pm.math.invlogit(odds + linear("b", columns)), observed=data["y"])
    return model, flattened("a", "b", "sd_patient")


def salamanders(data, centred):
    species = pd.get_dummies(data["spp"])[["PR", "DM", "EC-A", "EC-L", "DES-L", "DF"]]
    unmined = pd.DataFrame({"one": 1, "no": data["mined"] == "no"})
    with pm.Model() as model:
        rate = pm.Normal("a", 0, 2) + linear("b", species.assign(no=unmined["no"]))
        pm.ZeroInflatedNegativeBinomial(
            "y",
            psi=1 - pm.math.sigmoid(linear("zero", unmined)),
            mu=pt.exp(rate + effect("site", data["site"], centred)),
            alpha=pm.Gamma("size", 2, 0.5),
            observed=data["count"],
        )
    return model, flattened("a", "b", "zero", "size", "sd_site")


def lsat7(data, centred):
    """Centred, each person's logits are one variable's worth; so the other form is the long one."""
    answers = data.to_numpy()
    with pm.Model() as model:
        slope, intercept = (
            pm.LogNormal("slope", 0, 1, shape=5),
            pm.Normal("intercept", 0, 3, shape=5),
        )
        ability = pm.Normal("ability", shape=len(answers))
        if centred:
            pm.Bernoulli("y", logit_p=slope * ability[:, None] + intercept, observed=answers)
        else:
            person, item = np.indices(answers.shape).reshape(2, -1)
            odds = slope[item] * (ability[person] + (intercept / slope)[item])
            pm.Bernoulli("y", logit_p=odds, observed=answers.ravel())
    return model, flattened("slope", "intercept")


def holzinger(data, centred):
    scores = data.filter(regex="^x").to_numpy()
    with pm.Model() as model:
        chol = pm.LKJCorr("chol", n=3, eta=2)
        corr = pm.Deterministic("corr", chol @ chol.T)
        if centred:
            factors = pm.MvNormal("f", np.zeros(3), chol=chol, shape=(len(scores), 3))
        else:
            factors = pm.Normal("z", shape=(len(scores), 3)) @ chol.T
        explained = pm.HalfNormal("loading", shape=9) * factors[:, np.repeat(np.arange(3), 3)]
        mean = pm.Normal("mean", 4, 5, shape=9) + explained
        pm.Normal("x", mean, pm.Exponential("sd", 1, shape=9), observed=scores)
    return model, lambda p: [*p["loading"], *p["sd"], *p[corr.name][np.triu_indices(3, 1)]]


def bcg(data, centred):
    with pm.Model() as model:
        theta = effect("theta", data.index, centred, pm.Normal("mu", 0, 5))
        pm.Normal("y", theta, np.sqrt(data["variance"]), observed=data["effect"])
    return model, flattened("mu", "sd_theta")


def nile(data, centred):
    with pm.Model() as model:
        step = pm.HalfNormal("step", 100)
        if centred:
            first = pm.Normal.dist(0, 100)
            level = pm.GaussianRandomWalk("level", sigma=step, init_dist=first, shape=len(data))
        else:
            steps = step * pm.Normal("z", shape=len(data) - 1)
            level = pt.concatenate([pm.Normal("level_init", 1000, 500)[None], steps]).cumsum()
        pm.Normal("flow", level, pm.HalfNormal("sigma", 200), observed=data["flow"])
    return model, flattened("level_init", "step", "sigma")


def hierarchy(case, centred):
    """Return a case's model, the arguments that the reference calls for, and its reading."""
    model, read = globals()[case["file"].removesuffix(".csv")](case["data"], centred)
    options = {"reml": case.get("reml", False)}
    options |= {"integration": "laplace"} if case["integral"] == "laplace" else {}
    return model, options, lambda fit: np.array(read({n: v.values for n, v in fit.params.items()}))


def expected(answers):
    return np.concatenate([np.ravel(values) for values in answers["params"].values()])
