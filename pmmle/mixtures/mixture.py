"""A mixture of any family."""

from __future__ import annotations

from collections.abc import Hashable, Sequence
from dataclasses import KW_ONLY, dataclass
from numbers import Integral
from typing import Any

from pmmle.core.errors import InputError
from pmmle.data import Claim, Schema
from pmmle.families.base.density import Density
from pmmle.families.base.family import Family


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

    def __post_init__(self) -> None:
        require_family(self.family, "Mixture", (Mixture,))
        count: Any = self.n_components
        if not isinstance(count, Integral) or isinstance(count, bool) or int(count) < 1:
            raise InputError(f"n_components must be a whole number of at least 1, not {count!r}.")
        shared = [self.shared] if isinstance(self.shared, str) else self.shared or ()
        object.__setattr__(self, "n_components", int(count))
        object.__setattr__(self, "shared", tuple(sorted(set(shared))))

    def claim(self, names: Sequence[Hashable]) -> tuple[Sequence[Hashable], tuple[Claim, ...]]:
        return self.family.claim(names)

    def bind(self, schema: Schema) -> Density[Any]:
        return self.family.bind(schema)


def require_family(family: object, owner: str, banned: tuple[type, ...] = ()) -> None:
    """Refuse what is not a family, or is one of a kind that `owner` cannot hold."""
    if isinstance(family, type) and issubclass(family, Family):
        raise InputError(f"{owner} got the class {family.__name__}. Write {family.__name__}().")
    if not isinstance(family, Family):
        raise InputError(f"{owner} needs a family such as pmmle.Normal(), not {family!r:.80}.")
    if isinstance(family, banned):
        raise InputError(
            f"{owner} cannot hold {type(family).__name__}. List all columns in one Independent, "
            "and put one Mixture around it."
        )
