"""Print the log-likelihood, evaluations and statuses of every fit in the corpus.

To compare two commits, run it twice, once with --source naming a checkout of the other, and diff.
"""

import argparse
import sys
import warnings
from collections import Counter
from functools import partial
from importlib import import_module
from pathlib import Path


def fits(reference):
    """Yield each fit's name, and a function that makes it."""
    import pymc as pm

    import pmmle
    from corpus import hard_cases, pitfalls, references

    def declared(declare):
        with pm.Model():
            declare()
            return pmmle.fit(progressbar=False)

    def modelled(case, **options):
        return pmmle.fit(references.MODELS[case["kind"]](case), progressbar=False, **options)

    for name, declare in (hard_cases.MODELS | pitfalls.MODELS).items():
        yield name, partial(declared, declare)
    for name, (family, data) in hard_cases.FAMILIES.items():
        yield name, partial(pmmle.fit, family, data)
    for name in references.answers(reference) if reference else ():
        case = references.load(reference, name)
        if case["kind"] in references.FAMILY_KINDS:
            yield name, partial(references.fit_family, case)
        elif case["kind"] in references.MODELS:
            yield name, partial(modelled, case, initvals=case.get("start1"))


def count_evaluations():
    """Have every evaluation of a model's likelihood or of its derivatives counted."""
    # Commits keep the class in different modules, all of which this one loads.
    import_module("pmmle.graph.likelihood")
    modules = [module for name, module in sys.modules.items() if name.startswith("pmmle.graph.")]
    likelihood = next(each.ModelLikelihood for each in modules if hasattr(each, "ModelLikelihood"))
    calls = Counter()

    def counted(method):
        def call(*arguments):
            calls["evaluations"] += 1
            return method(*arguments)

        return call

    for name in "value", "gradient", "information":
        setattr(likelihood, name, counted(getattr(likelihood, name)))
    return calls


def row(make, calls):
    calls.clear()
    try:
        fit = make()
        statuses = Counter(fit.summary()["status"])
    except Exception as error:
        return f"{type(error).__name__}: {error!s:.70}"
    # A family compiles no graph. Its evaluations are its steps of EM.
    evaluations = calls.total() or fit.starts["iterations"].sum()
    tally = ", ".join(f"{count} {status}" for status, count in sorted(statuses.items()))
    return f"{fit.loglik:16.6f} {fit.n_params:6} {evaluations:11}  {tally}"


if __name__ == "__main__":
    parser = argparse.ArgumentParser(prog="python -m corpus", description=__doc__)
    parser.add_argument("--reference", type=Path, help="folder with answers.json and its data sets")
    parser.add_argument("--source", type=Path, help="checkout whose pmmle is to be used")
    parser.add_argument("--only", default="", help="run only the fits whose name holds this text")
    options = parser.parse_args()
    if options.source:
        sys.path.insert(0, str(options.source))
    warnings.simplefilter("ignore")
    calls = count_evaluations()
    print(f"{'fit':34} {'loglik':>16} {'params':>6} {'evaluations':>11}  statuses")
    for name, make in fits(options.reference):
        if options.only in name:
            print(f"{name:34} {row(make, calls)}", flush=True)
