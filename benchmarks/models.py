"""Small PyMC models, fitted with errors and checks, beside ``pm.find_MAP``, which gives neither.

Each side runs in a new process, after its imports, and ``find_MAP`` with a warm compile cache.
"""

from functools import partial

import numpy as np
import pymc as pm

import pmmle
from benchmarks.harness import Comparison, alone, first_fit, timed
from corpus import hierarchies, references, small_fits

_MOST_ROWS = 2000


def plain(declare, *arguments):
    return declare(*arguments), {}


def reference_model(case):
    if case["kind"] == "random_effects":
        return hierarchies.hierarchy(case, centred=False)[:2]
    return references.MODELS[case["kind"]](case), {"initvals": case.get("start1")}


def works(folder):
    """Yield each name, and a function that returns the model and the arguments of its fit."""
    for name, declare in small_fits.MODELS.items():
        yield name, partial(plain, declare)
    for name in references.answers(folder) if folder else ():
        case = references.load(folder, name)
        if (
            case["kind"] in [*references.MODELS, "random_effects"]
            and len(case["data"]) < _MOST_ROWS
        ):
            yield f"`{name}`", partial(reference_model, case)
        if name == "toenail":
            yield "`toenail` in Bambi", partial(plain, small_fits.uncentred_bambi, case["data"])


def ours(declare):
    model, options = declare()
    if hasattr(model, "build"):
        model.build()
    return first_fit(model, **options)[1]["seconds"]


def find_map(model, start=None):
    return timed(lambda: pm.find_MAP(model=model, initvals=start, progressbar=False), repeats=1)[0]


def theirs(declare):
    model, options = declare()
    if hasattr(model, "build"):
        model.build()
        model = model.backend.model
    return find_map(model, options.get("initvals"))


def variance_test():
    null, full = small_fits.herds(False), small_fits.herds(True)
    return timed(lambda: pmmle.lr_test(pmmle.fit(null), pmmle.fit(full)), repeats=1)[0]


def second_fits():
    """Time `refit`, a fit after ``set_data``, and ``find_MAP`` after it, in one process."""
    model, rng = small_fits.linear_regression(), np.random.default_rng(0)
    fit = pmmle.fit(model)
    find_map(model)

    def after_set_data(job):
        pm.set_data({"seen": fit.simulate(random_seed=rng.integers(1000))["y"]}, model=model)
        return timed(job, repeats=1)[0]

    jobs = (
        lambda: fit.refit({"y": model["seen"].get_value()}).se,
        lambda: pmmle.fit(model).se,
        lambda: find_map(model),
    )
    return [np.median([after_set_data(job) for _ in range(9)]) for job in jobs]


def limits(levels):
    fit = pmmle.fit(pmmle.Categorical(), np.arange(50 * levels) % levels)
    return timed(fit.confint)[0]


def warm(declare):
    alone(theirs, declare)
    return alone(theirs, declare)


def comparisons(options):
    for work, declare in works(options.reference):
        if options.wanted(work):
            yield Comparison(work, "find_MAP", alone(ours, declare), warm(declare), 1)
    if options.wanted(work := "Two fits of cbpp, and `lr_test` of its variance"):
        peer = warm(partial(plain, small_fits.herds, True))
        yield Comparison(work, "find_MAP of one", alone(variance_test), peer, 1)
    if options.wanted("refit set_data"):
        refit, again, peer = alone(second_fits)
        first = warm(partial(plain, small_fits.linear_regression))
        yield Comparison("`refit`, 200 rows", "find_MAP", refit, first, 50)
        yield Comparison("`refit`, 200 rows", "find_MAP, called again", refit, peer, 50)
        yield Comparison("A fit after `set_data`", "find_MAP, called again", again, peer, 1)
    if options.wanted(work := "Scaling: `confint()` of 10,000 levels"):
        few, many = limits(1000), limits(10_000)
        yield Comparison(work, None, many, None, check=f"{many / few:.1f}x the time of a tenth")
    if options.wanted(work := "Scaling: a change point in 1,000,000 rows"):
        few, many = (alone(ours, partial(plain, small_fits.change_point, 10**k)) for k in (5, 6))
        yield Comparison(work, None, many, None, check=f"{many / few:.1f}x the time of a tenth")
