"""Checks of the arguments that users give, each with its cause and remedy."""

import math
from collections.abc import Collection, Hashable, Iterable, Mapping
from numbers import Integral, Real
from typing import Any

import numpy as np

from pmmle.core.errors import InputError, unknown_name

DEFAULT_SEED = 0

# No one array of results or statistics may hold more numbers than this: 2 GB.
MOST_NUMBERS = 250_000_000


def refuse_if_huge(count: float, what: str, remedy: str) -> None:
    """Refuse, before any work, an array of `count` numbers that is past the limit."""
    if count > MOST_NUMBERS:
        raise InputError(
            f"{what} would take {8 * count / 1e9:,.1f} GB of memory, and the limit for one array "
            f"is {8 * MOST_NUMBERS / 1e9:g} GB. {remedy}"
        )


def generator(random_seed: int | np.random.Generator | None) -> np.random.Generator:
    """Return the generator for a user's seed."""
    try:
        return np.random.default_rng(random_seed)
    except (TypeError, ValueError) as error:
        raise InputError(
            f"random_seed must be a whole number from 0, not {random_seed!r}."
        ) from error


def whole_number(name: str, value: Any, least: int, most: float = math.inf) -> int:
    """Return `value`, which must be a whole number within the limits."""
    if (
        not isinstance(value, Integral)
        or isinstance(value, bool)
        or not least <= int(value) <= most
    ):
        limits = f"of at least {least}" if most == math.inf else f"from {least} to {most:,}"
        raise InputError(f"{name} must be a whole number {limits}, not {value!r}.")
    return int(value)


def probability(value: Any) -> float:
    """Return the argument ``prob``, which must lie between 0 and 1."""
    if not isinstance(value, Real) or not 0 < float(value) < 1:
        raise InputError(f"prob must lie between 0 and 1, as 0.95 does, not {value!r}.")
    return float(value)


def one_of(name: str, value: Any, choices: Collection[Any]) -> None:
    """Refuse a value that is not among `choices`, and suggest the nearest."""
    if not isinstance(value, Hashable) or value not in choices:
        raise unknown_name(name, value, (choice for choice in choices if choice is not None))


def names_in(given: Iterable[Any] | None, argument: str, known: Collection[str]) -> list[str]:
    """Read an argument that lists names, or variables that have them."""
    single = isinstance(given, str) or hasattr(given, "owner")
    names = [str(getattr(item, "name", item)) for item in ([given] if single else given or ())]
    for name in names:
        one_of(argument, name, known)
    return names


def by_name(given: Mapping[Any, Any] | None, argument: str) -> dict[str, Any]:
    """Read an argument that maps variables, or their names, to values."""
    if given is not None and not isinstance(given, Mapping):
        raise InputError(f"{argument} must be a dict from names to values, not {given!r}.")
    return {str(getattr(key, "name", key)): value for key, value in (given or {}).items()}
