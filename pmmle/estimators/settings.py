"""The classifier's settings, checked."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from numbers import Real
from typing import Any

import numpy as np

from pmmle.core.arguments import one_of, whole_number
from pmmle.core.arrays import Array
from pmmle.core.errors import InputError, listing
from pmmle.core.labels import read_array
from pmmle.families.base.domains import Simplexes
from pmmle.families.base.parameter import Parameter
from pmmle.families.densities.family import Family, require_family
from pmmle.mixtures.mixture import Mixture, as_mixture
from pmmle.mixtures.prior import Choice


@dataclass(frozen=True)
class Settings:
    """The arguments of a `Classifier` as they were when it was fitted."""

    family: Family
    shared: tuple[str, ...]
    class_prior: Array | None
    loss: Array | None
    smoothing: float
    method: str
    prior: Choice
    unknown: str
    starts: int | None
    random_seed: int | None

    @classmethod
    def of(cls, arguments: Mapping[str, Any], classes: Array) -> Settings:
        given, labels = cls(**arguments), classes.tolist()
        given._check()
        shared = () if given.shared is None else given.shared
        if not np.iterable(shared) or not all(isinstance(name, str) for name in shared):
            raise InputError(f"shared must list parameters by name, as in ['cov'], not {shared!r}.")
        shares, loss = given.class_prior, given.loss
        if shares is not None:
            shares = _by_class(
                "class_prior", shares, labels, "have one entry for each of the classes", 1
            )
            shares = Parameter(
                "class_prior", "", Simplexes([len(labels)]), {"classes": labels}
            ).accept(shares)
        if loss is not None:
            form = "be a matrix, with a row for each true class and a column for each prediction:"
            loss = _by_class("loss", loss, labels, form, 2)
            if not np.isfinite(loss).all():
                raise InputError(f"loss must be finite, not {given.loss!r:.200}.")
        return replace(
            given,
            shared=(shared,) if isinstance(shared, str) else tuple(shared),
            class_prior=shares,
            loss=loss,
        )

    @cached_property
    def mixture(self) -> Mixture:
        """The family of one class, as a mixture of at least one component."""
        return as_mixture(self.family)

    def _check(self) -> None:
        require_family(self.family, "Classifier")
        one_of("method", self.method, ["ml", "bayes"])
        one_of("unknown", self.unknown, ["error", "missing"])
        if not isinstance(self.smoothing, Real) or not 0 <= float(self.smoothing) < np.inf:
            raise InputError(f"smoothing must be a number of at least 0, not {self.smoothing!r}.")
        for name, least in ("starts", 1), ("random_seed", 0):
            if getattr(self, name) is not None:
                whole_number(name, getattr(self, name), least)
        if self.method == "ml" and self.prior is not None:
            raise InputError(
                "prior= needs method='bayes'. For the classes' shares, use class_prior=."
            )
        if self.method == "bayes" and self.mixture.n_components > 1:
            raise InputError(
                "method='bayes' needs a conjugate posterior, and a Mixture has none. Use "
                "method='ml' with smoothing=, or a single family for each class."
            )


def _by_class(name: str, given: Any, labels: list[Any], form: str, ndim: int) -> Array:
    try:
        return read_array(name, given, {str(axis): labels for axis in range(ndim)}, broadcast=False)
    except InputError:
        raise InputError(
            f"{name} must {form} {listing(map(repr, labels))}, in that order or by label, "
            f"but is {given!r:.200}."
        ) from None
