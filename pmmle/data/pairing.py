"""Dask data in partitions, each with the weights and labels of its own rows."""

from __future__ import annotations

from collections.abc import Sequence
from itertools import pairwise
from operator import attrgetter
from typing import Any

import dask
import dask.array as da
import numpy as np
import pandas as pd

from pmmle.core.errors import InputError
from pmmle.data.in_memory import by_index
from pmmle.data.order import has_index, is_lazy, require_pairing, shuffles


def split(data: Any, weights: Any = None, groups: Any = None) -> list[tuple[Any, Any, Any]]:
    """Return the delayed table, weights and groups of each partition.

    What has an index on both sides is paired by it as the partition is read, and else by position.
    """
    vectors = {"weights": weights, "labels": groups}
    given = {name: x for name, x in vectors.items() if x is not None and not isinstance(x, str)}
    for name, vector in given.items():
        if is_lazy(vector) and not (isinstance(vector, da.Array) or has_index(vector)):
            kind = type(vector).__name__
            raise InputError(f"Dask {name} must be an array or a Series, not a {kind}.")
        require_pairing(data, vector, name)
    lazy = {name: vector for name, vector in given.items() if is_lazy(vector)}
    tables, *others = _in_one_graph(data, [*lazy.values()]) if lazy else [_partitions(data)]
    parts = {name: [vector] * len(tables) for name, vector in vectors.items()}
    for name, own in zip(lazy, others, strict=True):
        parts[name] = _align(lazy[name], own, data, tables, name)
    for name in given.keys() - lazy.keys():
        parts[name] = _hand_out(given[name], data, tables, name)
    return list(zip(tables, *parts.values(), strict=True))


def same_index(data: Any, vector: Any) -> bool:
    """Say whether two Dask frames have one index, in any order, without gathering it."""
    if vector.known_divisions and vector.divisions == data.divisions:
        return True
    hashes = (x.index.map_partitions(_hashes, meta=(None, np.uint64)) for x in (data, vector))
    first, second = dask.compute(*(each.sum() for each in hashes))
    return bool(first == second)


def _hashes(index: pd.Index) -> pd.Series:
    return pd.util.hash_pandas_object(index)


def _partitions(collection: Any, optimise: bool = True) -> list[Any]:
    if has_index(collection):
        return list(collection.to_delayed(optimize_graph=optimise))
    whole_rows = collection.rechunk(dict.fromkeys(range(1, collection.ndim), -1))
    return list(whole_rows.to_delayed(optimize_graph=optimise).ravel())


def _in_one_graph(data: Any, vectors: list[Any]) -> list[list[Any]]:
    """Return the partitions of each collection, such that the steps they share run only once."""
    # The optimiser may give each choice of columns a shuffle of its own.
    optimise, every = not shuffles(data), [data, *vectors]
    alike = [has_index(data) and has_index(x) and x.npartitions == data.npartitions for x in every]
    frames = [x for x, joins in zip(every, alike, strict=True) if joins]
    # Tuning joins the partitions of a file, and the more of them the fewer columns are read.
    with dask.config.set({"optimization.tune.active": False}):
        joint = _partitions(_zipped(*frames), optimise) if frames else []
        joined = ([part[i] for part in joint] for i in range(len(frames)))
        return [
            next(joined) if joins else _partitions(x, optimise and has_index(x))
            for x, joins in zip(every, alike, strict=True)
        ]


def _zipped(first: Any, *others: Any) -> Any:
    """Return a frame whose partitions are tuples of these frames' partitions."""
    return first.map_partitions(_tuple, *others, meta=(None, object), enforce_metadata=False)


def _tuple(*parts: Any) -> tuple[Any, ...]:
    return parts


def _align(vector: Any, parts: list[Any], data: Any, tables: list[Any], name: str) -> list[Any]:
    """Cut the partitions of a Dask vector where the data's are cut."""
    indexed = has_index(data) and has_index(vector) and vector.divisions == data.divisions
    # Weights go by index alone. Labels, without known divisions, may have been cut elsewhere.
    if indexed and (name == "weights" or data.known_divisions):
        return parts
    own, wanted = dask.compute(_lengths(vector, parts), _lengths(data, tables))
    if own == wanted:
        return parts
    starts, cut = np.cumsum([0, *own]), []
    for start, stop in _spans(wanted, sum(own), name):
        first = min(int(np.searchsorted(starts, start, side="right")), len(parts)) - 1
        last = max(int(np.searchsorted(starts, stop)), first + 1)
        offset = int(starts[first])
        cut.append(dask.delayed(_rows)(start - offset, stop - offset, *parts[first:last]))
    return cut


def _hand_out(vector: Any, data: Any, tables: list[Any], name: str) -> list[Any]:
    """Give each partition its share of a vector that is in memory."""
    if has_index(data) and has_index(vector):
        first, *rest = indexes = dask.compute(*map(dask.delayed(attrgetter("index")), tables))
        rows = by_index(np.arange(len(vector)), vector.index, first.append(rest), name)
        vector, lengths = vector.iloc[rows], [len(index) for index in indexes]
    else:
        vector, [lengths] = np.atleast_1d(np.asarray(vector)), dask.compute(_lengths(data, tables))
    spans = _spans(lengths, len(vector), name)
    return [dask.delayed(_rows(*span, vector), traverse=False) for span in spans]


def _lengths(collection: Any, parts: list[Any]) -> list[Any]:
    known = not has_index(collection) and not np.isnan(collection.shape[0])
    return list(collection.chunks[0] if known else map(dask.delayed(len), parts))


def _spans(lengths: Sequence[int], count: int, name: str) -> list[tuple[int, int]]:
    if count != sum(lengths):
        raise InputError(f"There are {count} {name} for {sum(lengths)} rows. Give one each.")
    return list(pairwise(np.cumsum([0, *lengths]).tolist()))


def _rows(start: int, stop: int, *parts: Any) -> Any:
    """Return a range of rows from parts that lie end to end."""
    if has_index(parts[0]):
        return pd.concat(parts).iloc[start:stop]
    return (np.concatenate(parts) if len(parts) > 1 else parts[0])[start:stop]
