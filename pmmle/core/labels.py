"""Labels, and the values that users give by label.

Unicode can write some text in several ways, such as "ë" in one code point or in two. All the ways
are one label. It keeps the spelling that it came in, so that results still equal the user's own
values; only a label that came in several is given the composed one.
"""

import unicodedata
from collections import Counter
from collections.abc import Hashable, Iterable, Mapping, Sequence
from typing import Any

import numpy as np

from pmmle.core.arrays import Array
from pmmle.core.errors import InputError, listing

#: The labels along each dim of an array, in the order of its axes.
type Coords = Mapping[str, Sequence[Hashable]]


def composed(label: Hashable) -> Hashable:
    """Return a label with its text in normal form C."""
    if isinstance(label, tuple):
        return tuple(map(composed, label))
    return unicodedata.normalize("NFC", label) if isinstance(label, str) else label


def one_spelling(lists: Sequence[Iterable[Hashable]]) -> list[tuple[Hashable, ...]]:
    """Return the lists without repeats, and with each label spelled alike in all of them."""
    labels = set[Hashable]().union(*lists)
    others = {label: form for label in labels if (form := composed(label)) != label}
    ways = Counter(others.values())
    merged = {label: form for label, form in others.items() if form in labels or ways[form] > 1}
    return [tuple(dict.fromkeys(map(merged.get, own, own))) for own in lists]


def spelled_as(labels: Iterable[Hashable], known: Iterable[Hashable]) -> list[Any]:
    """Return each label as `known` spells it, or as it is if it is not known."""
    labels, exact = list(labels), dict.fromkeys(known)
    if exact.keys() >= set(labels):
        return labels
    spellings = {composed(label): label for label in exact}
    return [x if x in exact else spellings.get(composed(x), x) for x in labels]


def read_array(
    name: str, given: Any, coords: Coords, *, broadcast: bool = True, strict: bool = True
) -> Array:
    """Return the numbers that a user gave for an array, matched by label wherever they have any.

    Parameters
    ----------
    broadcast : bool
        Whether fewer numbers may stand for all.
    strict : bool
        Whether labels must be those of `coords`. If not, some of them leave the rest NaN, and
        others go by position.
    """
    shape = tuple(map(len, coords.values()))
    dims = "; ".join(f"{dim}: {listing(labels)}" for dim, labels in coords.items())
    wanted = f"shape {shape}" + f", in order or by label ({dims})" * bool(shape)
    try:
        if hasattr(given, "sel") and set(given.dims) == set(coords):
            given = given.sel({dim: list(coords[dim]) for dim in given.indexes}).transpose(*coords)
        array = np.asarray(_in_order(given, list(coords.values()), strict), dtype=float)
    except (TypeError, ValueError, KeyError):
        raise InputError(
            f"{name} must be numbers, and must have {wanted}. {given!r:.200} is not a number, nor "
            "such an array."
        ) from None
    if array.squeeze().shape == tuple(length for length in shape if length != 1):
        return array.reshape(shape).copy()
    pairs = zip(array.shape[::-1], shape[::-1], strict=False)
    if not (broadcast and array.ndim <= len(shape) and all(a in (1, b) for a, b in pairs)):
        raise InputError(f"{name} has shape {array.shape}, but must have {wanted}.")
    return np.broadcast_to(array, shape).copy()


def _in_order(given: Any, axes: list[Sequence[Hashable]], strict: bool) -> Any:
    """Put labelled values in the order of the first of `axes` that has their labels."""
    if hasattr(given, "iloc"):
        keys, values = list(given.index), [given.iloc[row] for row in range(len(given))]
    elif isinstance(given, Mapping):
        keys, values = list(given), list(given.values())
    elif isinstance(given, list | tuple):
        keys, values = list(range(len(given))), list(given)
        return [_in_order(value, axes[1:], strict) for value in values]
    else:
        return given
    for first, labels in enumerate(axes):
        found, later = dict(zip(spelled_as(keys, labels), values, strict=True)), axes[first + 1 :]
        is_complete = len(found) == len(labels) or not (strict or later)
        if len(found) == len(keys) and found.keys() <= set(labels) and is_complete:
            return [_in_order(found.get(label, np.nan), later, strict) for label in labels]
    if keys != list(range(len(keys))) and (strict or not hasattr(given, "iloc")):
        raise ValueError("the labels match no dim")
    return [_in_order(value, axes[1:], strict) for value in values]
