"""Maximum likelihood for PyMC: the right answer, or a clear word on why there is none."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from pmmle.core.errors import FitError, FitWarning, InputError

if TYPE_CHECKING:
    from pmmle.bayes import compare_bayes
    from pmmle.estimators.classifier import Classifier
    from pmmle.families import (
        Bernoulli,
        Beta,
        Binomial,
        Categorical,
        Exponential,
        Gamma,
        Independent,
        Multinomial,
        MvNormal,
        MvStudentT,
        NegativeBinomial,
        Normal,
        Poisson,
        StudentT,
    )
    from pmmle.fitting import fit
    from pmmle.graph.flat_priors import flat
    from pmmle.graph.from_family import to_pymc
    from pmmle.mixtures.em_steps import em_steps
    from pmmle.mixtures.mixture import Mixture
    from pmmle.result import Fit, load
    from pmmle.selection import compare, lr_test
    from pmmle.verification import verify

__all__ = [
    "Bernoulli",
    "Beta",
    "Binomial",
    "Categorical",
    "Classifier",
    "Exponential",
    "Fit",
    "FitError",
    "FitWarning",
    "Gamma",
    "Independent",
    "InputError",
    "Mixture",
    "Multinomial",
    "MvNormal",
    "MvStudentT",
    "NegativeBinomial",
    "Normal",
    "Poisson",
    "StudentT",
    "compare",
    "compare_bayes",
    "em_steps",
    "fit",
    "flat",
    "load",
    "lr_test",
    "to_pymc",
    "verify",
]

# Names load on first use, so that fitting a family imports neither PyMC nor scikit-learn.
_HOMES = {
    "Classifier": "estimators.classifier",
    "Mixture": "mixtures.mixture",
    "em_steps": "mixtures.em_steps",
    "Fit": "result",
    "compare": "selection",
    "compare_bayes": "bayes",
    "fit": "fitting",
    "flat": "graph.flat_priors",
    "load": "result",
    "lr_test": "selection",
    "to_pymc": "graph.from_family",
    "verify": "verification",
}


def __getattr__(name: str) -> Any:
    if name not in __all__:
        raise AttributeError(f"module 'pmmle' has no attribute {name!r}")
    globals()[name] = getattr(import_module(f"pmmle.{_HOMES.get(name, 'families')}"), name)
    return globals()[name]


def __dir__() -> list[str]:
    return __all__
