"""The exceptions and the warning that pmmle raises, and the wording they share."""

import difflib
import functools
import os
import warnings
from collections.abc import Iterable
from pathlib import Path


class InputError(ValueError):
    """The model, data or arguments cannot be used. The message gives cause and remedy."""


class NoRowsError(InputError):
    """The data have no row with a value and a positive weight."""


class FitError(RuntimeError):
    """The input is valid, but nothing could be fitted."""


class FitWarning(UserWarning):
    """A fit needs attention: it is on a boundary, unidentified, unbounded or not converged."""


def warn(message: str) -> None:
    """Issue a `FitWarning` that points at the user's line, however deep the call."""
    # functools is on the stack when a cached property warns.
    ours = str(Path(__file__).parents[1]) + os.sep, functools.__file__.removesuffix(".py")
    warnings.warn(message, FitWarning, skip_file_prefixes=ours)


def listing(names: Iterable[object], most: int = 6) -> str:
    """Join names for a message, and count those past the first `most`."""
    words = [str(name) for name in names]
    if len(words) > most:
        return f"{', '.join(words[:most])} and {len(words) - most} more"
    return ", ".join(words)


def unknown_name(argument: str, name: object, known: Iterable[object]) -> InputError:
    """Build the error for a name that `argument` does not accept, with the nearest valid one."""
    choices = [str(choice) for choice in known]
    nearest = difflib.get_close_matches(str(name), choices, n=1)
    hint = f"Did you mean {nearest[0]!r}? " if nearest else ""
    valid = f"Choose from: {listing(choices, 12)}." if choices else "There is none to choose from."
    return InputError(f"{argument} does not know {name!r}. {hint}{valid}")
