"""A mixture of any family."""

from __future__ import annotations

from collections.abc import Hashable, Sequence
from dataclasses import KW_ONLY, dataclass
from typing import Any

from pmmle.core.arguments import whole_number
from pmmle.data import Claim, Schema
from pmmle.families.densities.density import Density
from pmmle.families.densities.family import Family, cannot_hold, require_family


@dataclass(frozen=True, repr=False)
class Mixture(Family):
    """Rows that each come from one of several components, and it is hidden which.

    The weights are ``w``. The first dim of every parameter is ``component``, largest weight first.
    ``Mixture(Categorical(), k)`` is latent class analysis.

    Parameters
    ----------
    family : family
        The distribution within a component.
    n_components : int
    shared : list of str
        Parameters that are equal in all components, such as ``["cov"]``.

    Examples
    --------
    >>> import pmmle
    >>> values = [0, 1, 2, 3, 10, 11, 12, 13, 14, 15]
    >>> fit = pmmle.fit(pmmle.Mixture(pmmle.Normal(), 2), values)
    >>> fit.params["mu"].values.round(3).tolist()
    [12.5, 1.5]
    """

    family: Family
    n_components: int
    _: KW_ONLY
    shared: Sequence[str] = ()

    composite = True

    def __post_init__(self) -> None:
        require_family(self.family, "Mixture")
        if isinstance(self.family, Mixture):
            raise cannot_hold(self, self.family)
        shared = [self.shared] if isinstance(self.shared, str) else self.shared or ()
        object.__setattr__(self, "n_components", whole_number("n_components", self.n_components, 1))
        object.__setattr__(self, "shared", tuple(sorted(set(shared))))

    def claim(self, names: Sequence[Hashable]) -> tuple[Sequence[Hashable], tuple[Claim, ...]]:
        return self.family.claim(names)

    def bind(self, schema: Schema) -> Density[Any]:
        return self.family.bind(schema)


def as_mixture(family: Family) -> Mixture:
    """Return a mixture as it is, and any other family as a mixture of one component."""
    return family if isinstance(family, Mixture) else Mixture(family, 1)
