"""The prior of a whole family: the default, the flat one, or what the user put in its place."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from pmmle.core.arrays import Array, Values, quietly
from pmmle.core.errors import InputError, unknown_name
from pmmle.data import Scorer
from pmmle.families.base.domains import Positive
from pmmle.families.base.parameter import Parameter
from pmmle.families.densities.density import Part
from pmmle.families.priors.prior import ConjugatePrior, Prior

#: None for the default, "flat", or by parameter its hyperparameters or a PyMC distribution.
type Choice = str | Mapping[str, Any] | None


@dataclass(frozen=True, eq=False)
class FamilyPrior:
    """The prior of each part of a density. After `updated`, it is the posterior.

    Attributes
    ----------
    w : array, optional
        The Dirichlet concentrations of a mixture's weights.
    custom : mapping
        The PyMC distributions that replace those priors, by parameter.
    """

    parts: tuple[Part, ...]
    part_priors: tuple[Prior, ...]
    w: Array | None
    custom: Mapping[str, Any]
    flat: bool

    @property
    def conjugate(self) -> bool:
        """Whether statistics of known components give the posterior by a formula."""
        part_priors = (part_prior for _, part_prior, _ in self.free())
        return not self.custom and all(
            isinstance(part_prior, ConjugatePrior) and part_prior.conjugate
            for part_prior in part_priors
        )

    def free(self) -> Iterator[tuple[Part, Prior, Parameter]]:
        """Yield each parameter that is not known, with its part and that part's prior."""
        for part, part_prior in zip(self.parts, self.part_priors, strict=True):
            yield from ((part, part_prior, each) for each in part.parameters if each.known is None)

    def describe(self) -> list[str]:
        """Say what the prior is, in one line for each parameter."""
        lines = {} if self.w is None else {"w": f"Dirichlet(a), a = {_brief(self.w)}"}
        for _, part_prior, each in self.free():
            settings = part_prior.hyperparameters(each.kind).items()
            values = ", ".join(f"{name} = {_brief(value)}" for name, (value, _) in settings)
            lines[each.name] = f"{part_prior.formula(each.kind)}, {values}"
        for name, dist in self.custom.items():
            lines[name] = f"the {dist.owner.op.name or 'PyMC'} distribution given"
        return [f"{name} ~ {'flat' if self.flat else line}" for name, line in lines.items()]

    def as_choice(self) -> dict[str, dict[str, Array]]:
        """Return every hyperparameter, in the form in which users give them."""
        choice = {} if self.w is None else {"w": {"a": self.w}}
        for _, part_prior, each in self.free():
            choice[each.name] = {}
            for name, (value, domain) in part_prior.hyperparameters(each.kind).items():
                whole = value.size > 1 and domain.shape == each.domain.shape
                choice[each.name][name] = each.publish(value) if whole else value.item()
        return choice

    @quietly
    def updated(self, stats: Sequence[Any]) -> FamilyPrior:
        """Return the posterior, given the statistics of each part; refuse an improper one."""
        pairs = zip(self.part_priors, stats, strict=True)
        part_priors = tuple(
            part_prior.updated(own) if isinstance(part_prior, ConjugatePrior) else part_prior
            for part_prior, own in pairs
        )
        posterior = replace(self, part_priors=part_priors)
        for _, part_prior, each in posterior.free():
            if (
                isinstance(part_prior, ConjugatePrior)
                and (flaw := part_prior.improper())
                and flaw[0] == each.kind
            ):
                raise InputError(
                    f"A flat prior on {each.name} gives no proper posterior here: that takes "
                    f"{flaw[1]}. Use the default prior."
                )
        return posterior

    @quietly
    def draw(self, size: int, rng: np.random.Generator) -> Values:
        """Draw the free parameters from a posterior (size × components × ...)."""
        values: Values = {}
        for part, part_prior in self._learnt().items():
            values |= self.parts[part].outer(part_prior.draw(size, rng))
        return values

    @quietly
    def expected(self) -> Values:
        """Return a posterior's means of the free parameters (components × ...)."""
        values: Values = {}
        for part, part_prior in self._learnt().items():
            values |= self.parts[part].outer(part_prior.expected())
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

    def _learnt(self) -> dict[int, ConjugatePrior]:
        """Return, by position, the priors of the parts that have a free parameter."""
        return {
            position: part_prior
            for position, (part, part_prior) in enumerate(
                zip(self.parts, self.part_priors, strict=True)
            )
            if isinstance(part_prior, ConjugatePrior)
            and any(each.known is None for each in part.parameters)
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
    part_priors = [
        part.density.prior(stats, part.kinds(shared), bool(n_hidden)) for part, stats in parts
    ]
    w = np.ones(n_hidden) if n_hidden else None
    prior = FamilyPrior(tuple(part for part, _ in parts), tuple(part_priors), w, {}, flat=False)
    if isinstance(choice, Mapping):
        for name, given in choice.items():
            prior = _replaced(prior, name, given)
    elif isinstance(choice, str) and choice == "flat":
        flat = (
            part_prior.flat() if isinstance(part_prior, ConjugatePrior) else part_prior
            for part_prior in part_priors
        )
        prior = replace(prior, part_priors=tuple(flat), flat=True)
    elif not (choice is None or (isinstance(choice, str) and choice == "default")):
        raise InputError(
            "prior must be None for the default, 'flat', or a dict by parameter such as "
            f"{{'p': {{'alpha': 2, 'beta': 2}}}}, not {choice!r:.80}."
        )
    return prior


def _replaced(prior: FamilyPrior, name: str, given: Any) -> FamilyPrior:
    """Return the prior with what the user gave for one parameter."""
    free = {each.name: (part_prior, each) for _, part_prior, each in prior.free()}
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
    return replace(
        prior,
        part_priors=tuple(
            new if part_prior is old else part_prior for part_prior in prior.part_priors
        ),
    )


def _brief(values: Array, most: int = 4) -> str:
    """Write a hyperparameter: in full if it is short, and otherwise its range."""
    if values.ndim == 2:
        return f"a matrix with diagonal {_brief(values.diagonal())}"
    if values.min() == values.max():
        return f"{values.min():.4g}"
    if len(values) > most:
        return f"{values.min():.4g} to {values.max():.4g}"
    return f"({', '.join(f'{value:.4g}' for value in values)})"
