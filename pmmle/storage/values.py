"""Labels and families as JSON. What JSON lacks is ``{"type": ..., "value": ...}``.

Only the types listed here are ever rebuilt, so reading a file runs no code from it.
"""

import datetime
from collections.abc import Callable, Mapping
from dataclasses import fields
from decimal import Decimal
from fractions import Fraction
from typing import Any

import numpy as np
import pandas as pd

from pmmle import families
from pmmle.families.densities.family import Family
from pmmle.mixtures.mixture import Mixture

# By type: the parts that describe a value, and the way back. Subclasses come before their bases.
_FORMS: dict[type, tuple[Callable[[Any], Any], Callable[[Any], Any]]] = {
    tuple: (list, tuple),
    frozenset: (list, frozenset),
    range: (lambda x: [x.start, x.stop, x.step], lambda parts: range(*parts)),
    bytes: (bytes.hex, bytes.fromhex),
    Decimal: (str, Decimal),
    Fraction: (str, Fraction),
    np.datetime64: (str, np.datetime64),
    np.timedelta64: (
        lambda x: [int(x.astype(int)), np.datetime_data(x.dtype)[0]],
        lambda parts: np.timedelta64(*parts),
    ),
    pd.Timestamp: (pd.Timestamp.isoformat, pd.Timestamp),
    pd.Timedelta: (pd.Timedelta.isoformat, pd.Timedelta),
    pd.Period: (lambda x: [str(x), x.freqstr], lambda parts: pd.Period(*parts)),
    pd.Interval: (lambda x: [x.left, x.right, x.closed], lambda parts: pd.Interval(*parts)),
    datetime.datetime: (str, datetime.datetime.fromisoformat),
    datetime.date: (str, datetime.date.fromisoformat),
    datetime.time: (str, datetime.time.fromisoformat),
    datetime.timedelta: (
        lambda x: [x.days, x.seconds, x.microseconds],
        lambda parts: datetime.timedelta(*parts),
    ),
}
_FAMILIES = {"Mixture": Mixture} | {name: getattr(families, name) for name in families.__all__}

_BUILDERS: dict[str, Callable[[Any], Any]] = {
    "dict": dict,
    **{kind.__name__: build for kind, (_, build) in _FORMS.items()},
}


def to_json(value: Any) -> Any:
    """Return `value` in JSON's types. A label of a type that is not listed becomes its text."""
    if isinstance(value, np.generic) and value.dtype.kind not in "mM":
        value = value.item()
    if value is None or isinstance(value, str | int | float):
        return value
    if isinstance(value, list):
        return [to_json(each) for each in value]
    if isinstance(value, Mapping):
        return {"type": "dict", "value": to_json([list(pair) for pair in value.items()])}
    if isinstance(value, Family):
        arguments = {each.name: getattr(value, each.name) for each in fields(value)}
        return {"type": type(value).__name__, "value": to_json(arguments)}
    for kind, (describe, _) in _FORMS.items():
        if isinstance(value, kind):
            return {"type": kind.__name__, "value": to_json(describe(value))}
    return str(value)


def from_json(value: Any) -> Any:
    """Invert `to_json`."""
    if isinstance(value, list):
        return [from_json(each) for each in value]
    if not isinstance(value, dict):
        return value
    kind, parts = value["type"], from_json(value["value"])
    return _FAMILIES[kind](**parts) if kind in _FAMILIES else _BUILDERS[kind](parts)
