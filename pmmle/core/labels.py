"""Text that Unicode can write in several ways, such as "ë" in one code point or in two.

All the ways are one label. It keeps the spelling that it came in, so that results still equal the
user's own values; only a label that came in several is given the composed one.
"""

import unicodedata
from collections import Counter
from collections.abc import Hashable, Iterable, Mapping, Sequence
from typing import Any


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


def by_label(given: Mapping[Any, Any], labels: Sequence[Hashable]) -> list[Any] | None:
    """Return the values in the order of `labels`, or None unless each has exactly one."""
    values = dict(zip(spelled_as(given, labels), given.values(), strict=True))
    complete = len(values) == len(given) and values.keys() == set(labels)
    return [values[label] for label in labels] if complete else None
