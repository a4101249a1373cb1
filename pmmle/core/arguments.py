"""Checks of the arguments that users give, each with its cause and remedy."""

import numpy as np

from pmmle.core.errors import InputError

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
