"""Large generalised linear models, beside the quickest of statsmodels' routes to the same peak."""

import numpy as np

from benchmarks.harness import Comparison, alone, first_fit, timed

SIZES = (500_000, 10), (2_000_000, 25)
KINDS = "Logistic", "Poisson", "Gamma", "Negative binomial"


def simulated(kind, rows, columns):
    rng = np.random.default_rng(7)
    x = rng.normal(size=(rows, columns))
    linear = 0.3 + x @ rng.normal(0, 0.7 / np.sqrt(columns), columns)
    if kind == "Logistic":
        return x, (rng.logistic(linear) > 0).astype(int)
    mean = np.exp(linear) * (1 if kind == "Poisson" else rng.gamma(4, 1 / 4, rows))
    return x, mean if kind == "Gamma" else rng.poisson(mean)


def model(kind, x, y):
    import pymc as pm

    with pm.Model() as model:
        linear = pm.Normal("a", 0, 10) + x @ pm.Normal("b", 0, 10, shape=x.shape[1])
        if kind == "Logistic":
            pm.Bernoulli("y", logit_p=linear, observed=y)
        elif kind == "Poisson":
            pm.Poisson("y", pm.math.exp(linear), observed=y)
        elif kind == "Gamma":
            shape = pm.HalfNormal("shape", 5)
            pm.Gamma("y", shape, shape / pm.math.exp(linear), observed=y)
        else:
            shape = pm.HalfNormal("shape", 5)
            pm.NegativeBinomial("y", mu=pm.math.exp(linear), alpha=shape, observed=y)
    return model


def ours(kind, rows, columns):
    x, y = simulated(kind, rows, columns)
    fit, figures = first_fit(model(kind, x, y))
    return figures | {
        "slopes": fit.params["b"].values.tolist(),
        "data": (x.nbytes + y.nbytes) / 1e9,
    }


def routes(kind, x, y):
    """Yield statsmodels' ways to the estimates and their errors, with no check of rank."""
    import statsmodels.api as sm

    discrete = {
        "Logistic": sm.Logit,
        "Poisson": sm.Poisson,
        "Negative binomial": sm.NegativeBinomial,
    }
    log = sm.families.links.Log()
    family = {"Logistic": sm.families.Binomial, "Poisson": sm.families.Poisson}.get(kind)
    for method in "newton", "lbfgs":
        options = {"method": method, "disp": 0, "maxiter": 200}
        if kind in discrete:
            yield (
                method,
                lambda o=options: discrete[kind](y, x, hasconst=True, check_rank=False).fit(**o),
            )
        else:
            yield (
                method,
                lambda o=options: sm.GLM(y, x, sm.families.Gamma(log), hasconst=True).fit(
                    max_start_irls=0, **o
                ),
            )
    if kind != "Negative binomial" and len(y) < 1_000_000:
        yield (
            "IRLS",
            lambda: sm.GLM(
                y, x, family() if family else sm.families.Gamma(log), hasconst=True
            ).fit(),
        )


def theirs(kind, rows, columns):
    x, y = simulated(kind, rows, columns)
    found = []
    for name, route in routes(kind, np.c_[np.ones(rows), x], y):
        seconds, (result, errors) = timed(lambda r=route: ((result := r()), result.bse), repeats=1)
        found.append(
            (seconds, name, result.params[1 : 1 + columns].tolist(), errors[1:][:columns].tolist())
        )
    return sorted(found)


def comparisons(options):
    for rows, columns in SIZES:
        for kind in KINDS:
            if not options.wanted(work := f"{kind}, {rows:,} × {columns}"):
                continue
            own = alone(ours, kind, rows, columns)
            # A route counts if it ends within a tenth of a standard error of the peak.
            for seconds, name, slopes, errors in alone(theirs, kind, rows, columns):  # noqa: B007
                if (apart := np.max(np.abs(np.subtract(slopes, own["slopes"])) / errors)) < 0.1:
                    break
            check = (
                f"{apart:.0e} se apart; memory {own['memory']:.2f} GB for {own['data']:.2f} of data"
            )
            yield Comparison(work, f"statsmodels, {name}", own["seconds"], seconds, 3, check)
