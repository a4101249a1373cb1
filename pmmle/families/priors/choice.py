"""The prior of a whole family: the default, the flat one, or what the user put in its place."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from pmmle.core.arrays import Array, Values, quietly
from pmmle.core.errors import InputError, unknown_name
from pmmle.families.base.density import Scorer
from pmmle.families.base.domains import Positive
from pmmle.families.base.parameter import Parameter
from pmmle.families.base.shares import Shares
from pmmle.families.binomial import BinomialDensity
from pmmle.families.exponential import ExponentialDensity
from pmmle.families.independent import Part
from pmmle.families.mv_normal import MvNormalDensity
from pmmle.families.normal import NormalDensity
from pmmle.families.parts import shared_kinds
from pmmle.families.poisson import PoissonDensity
from pmmle.families.priors.counts import BetaPrior, DirichletPrior, GammaPrior
from pmmle.families.priors.gaussian import NormalInverseGamma, NormalInverseWishart
from pmmle.families.priors.prior import Prior

#: None for the default, "flat", or by parameter its hyperparameters or a PyMC distribution.
type Choice = str | Mapping[str, Any] | None

LAWS: dict[type, type[Prior]] = {
    NormalDensity: NormalInverseGamma,
    MvNormalDensity: NormalInverseWishart,
    BinomialDensity: BetaPrior,
    Shares: DirichletPrior,
    ExponentialDensity: GammaPrior,
    PoissonDensity: GammaPrior,
}


@dataclass(frozen=True, eq=False)
class FamilyPrior:
    """A law for each part of a density. After `updated`, it is the posterior.

    Attributes
    ----------
    w : array, optional
        The Dirichlet concentrations of a mixture's weights.
    custom : mapping
        The PyMC distributions that replace laws, by parameter.
    """

    parts: tuple[Part, ...]
    laws: tuple[Prior, ...]
    w: Array | None
    custom: Mapping[str, Any]
    flat: bool

    @property
    def conjugate(self) -> bool:
        """Whether statistics of known components give the posterior by a formula."""
        return not self.custom and all(law.conjugate for _, law, _ in self.free())

    def free(self) -> Iterator[tuple[Part, Prior, Parameter]]:
        """Yield each parameter that is not known, with its part and its law."""
        for part, law in zip(self.parts, self.laws, strict=True):
            yield from ((part, law, each) for each in part.parameters if each.known is None)

    def describe(self) -> list[str]:
        """Say what the prior is, in one line for each parameter."""
        lines = {} if self.w is None else {"w": f"Dirichlet(a), a = {_brief(self.w)}"}
        for _, law, each in self.free():
            names = law.hyperparameters(each.kind)
            values = ", ".join(f"{name} = {_brief(getattr(law, name))}" for name in names)
            lines[each.name] = f"{law.formula(each.kind)}, {values}"
        for name, dist in self.custom.items():
            lines[name] = f"the {dist.owner.op.name or 'PyMC'} distribution given"
        return [f"{name} ~ {'flat' if self.flat else line}" for name, line in lines.items()]

    def as_choice(self) -> dict[str, dict[str, Array]]:
        """Return every hyperparameter, in the form in which users give them."""
        choice = {} if self.w is None else {"w": {"a": self.w}}
        for _, law, each in self.free():
            choice[each.name] = {}
            for name, domain in law.hyperparameters(each.kind).items():
                value = getattr(law, name)
                whole = value.size > 1 and domain.shape == each.domain.shape
                choice[each.name][name] = each.publish(value) if whole else value.item()
        return choice

    @quietly
    def updated(self, stats: Sequence[Any]) -> FamilyPrior:
        """Return the posterior, given the statistics of each part; refuse an improper one."""
        laws = tuple(law.updated(own) for law, own in zip(self.laws, stats, strict=True))
        posterior = replace(self, laws=laws)
        for _, law, each in posterior.free():
            if (flaw := law.improper()) and flaw[0] == each.kind:
                raise InputError(
                    f"A flat prior on {each.name} gives no proper posterior here: that takes "
                    f"{flaw[1]}. Use the default prior."
                )
        return posterior

    @quietly
    def draw(self, size: int, rng: np.random.Generator) -> Values:
        """Draw the free parameters from a posterior (size × components × ...)."""
        values: Values = {}
        for part, law in self._learnt().items():
            values |= self.parts[part].outer(law.draw(size, rng))
        return values

    @quietly
    def expected(self) -> Values:
        """Return a posterior's means of the free parameters (components × ...)."""
        values: Values = {}
        for part, law in self._learnt().items():
            values |= self.parts[part].outer(law.expected())
        return values

    @quietly
    def predictive(self, n_components: int) -> list[Scorer]:
        """Return each part's density averaged over a posterior, as a scorer of its own columns."""
        learnt = self._learnt()
        return [
            learnt[position].predictive(n_components)
            if position in learnt
            else part.density.scorer(part.density.with_known((n_components,)))
            for position, part in enumerate(self.parts)
        ]

    def _learnt(self) -> dict[int, Prior]:
        """Return, by position, the laws of the parts that have a free parameter."""
        return {
            position: self.laws[position]
            for position, part in enumerate(self.parts)
            if any(each.known is None for each in part.parameters)
        }


@quietly
def choose_prior(
    parts: Iterable[tuple[Part, Any]],
    choice: Choice,
    shared: frozenset[str] = frozenset(),
    n_hidden: int | None = None,
) -> FamilyPrior:
    """Resolve the argument ``prior=``.

    Parameters
    ----------
    parts : pairs
        Each part with its statistics, which have a component axis and give the default its units.
    n_hidden : int, optional
        The number of components, if they are a mixture's and so have weights.
    """
    parts = list(parts)
    laws = []
    for part, stats in parts:
        kind = next(law for density, law in LAWS.items() if isinstance(part.density, density))
        laws.append(kind.weak(part.density, shared_kinds(part, shared), stats, bool(n_hidden)))
    w = np.ones(n_hidden) if n_hidden else None
    prior = FamilyPrior(tuple(part for part, _ in parts), tuple(laws), w, {}, flat=False)
    if isinstance(choice, Mapping):
        for name, given in choice.items():
            prior = _replaced(prior, name, given)
        for law in prior.laws:
            law.check()
    elif isinstance(choice, str) and choice == "flat":
        prior = replace(prior, laws=tuple(law.flat() for law in laws), flat=True)
    elif not (choice is None or (isinstance(choice, str) and choice == "default")):
        raise InputError(
            "prior must be None for the default, 'flat', or a dict by parameter such as "
            f"{{'p': {{'alpha': 2, 'beta': 2}}}}, not {choice!r:.80}."
        )
    return prior


def _replaced(prior: FamilyPrior, name: str, given: Any) -> FamilyPrior:
    """Return the prior with what the user gave for one parameter."""
    free = {each.name: (law, each) for _, law, each in prior.free()}
    names = [*free, *(["w"] if prior.w is not None else [])]
    if name not in names:
        raise unknown_name("prior", name, names)
    if hasattr(getattr(given, "owner", None), "op"):
        return replace(prior, custom={**prior.custom, name: given})
    accepted = free[name][0].hyperparameters(free[name][1].kind) if name in free else ["a"]
    if not isinstance(given, Mapping):
        raise InputError(
            f"The prior of {name} must be a dict with any of the keys {', '.join(accepted)}, or a "
            f"PyMC distribution made with .dist(), not {given!r:.80}."
        )
    if unknown := [key for key in given if key not in accepted]:
        raise unknown_name(f"The prior of {name}", unknown[0], accepted)
    if name not in free:
        assert prior.w is not None
        coords = {"component": range(len(prior.w))}
        concentration = Parameter("a in the prior of w", "a", Positive(len(prior.w)), coords)
        return replace(prior, w=concentration.accept(given.get("a", prior.w)))
    old, parameter = free[name]
    new = old
    for key, value in given.items():
        new = new.given(parameter, key, value)
    return replace(prior, laws=tuple(new if law is old else law for law in prior.laws))


def _brief(values: Array, most: int = 4) -> str:
    """Write a hyperparameter: in full if it is short, and otherwise its range."""
    if values.ndim == 2:
        return f"a matrix with diagonal {_brief(values.diagonal())}"
    if values.min() == values.max():
        return f"{values.min():.4g}"
    if len(values) > most:
        return f"{values.min():.4g} to {values.max():.4g}"
    return f"({', '.join(f'{value:.4g}' for value in values)})"
