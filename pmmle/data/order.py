"""When the position of a row in Dask data can be trusted.

After a shuffle, which merges, sorts and `set_index` all use, Dask promises no order: each
computation may give another, and two columns of one frame are two computations.
"""

import re
from typing import Any

from pmmle.core.errors import InputError
from pmmle.data.columns import library_of

# Dask has no public word on this but the names of its tasks. The tests pin each of them.
SHUFFLE = re.compile(r"(disk|p2p|simple|task)shuffle|hashjoinp2p|broadcastjoin")


def is_lazy(value: Any) -> bool:
    """Say whether a value is a Dask collection."""
    return library_of(value) == "dask"


def has_index(value: Any) -> bool:
    """Say whether a value is a data frame or a Series, of pandas or of Dask."""
    indexable = hasattr(type(value), "loc") and library_of(value) in ("pandas", "dask")
    return indexable and value.ndim > 0


def shuffles(value: Any) -> set[str]:
    """Name the shuffles that computing a value would run. Those that were persisted are done."""
    if not is_lazy(value):
        return set()
    from dask.core import istask
    from dask.task_spec import Alias

    tasks = value.__dask_graph__().items()
    names = {_name(key) for key, task in tasks if istask(task) and not isinstance(task, Alias)}
    return set(filter(SHUFFLE.search, names))


def has_order(value: Any) -> bool:
    """Say whether the rows come in one order each time that they are computed."""
    return not shuffles(value) or _sorted_by_unique_index(value)


def no_order(purpose: str, remedy: str) -> InputError:
    """Build the error for rows that do not."""
    return InputError(
        f"Cannot {purpose}: after a merge, a sort or a shuffle, Dask gives the rows in no fixed "
        f"order. {remedy}"
    )


def require_pairing(data: Any, vector: Any, name: str) -> None:
    """Refuse weights or labels that cannot be kept with their rows."""
    in_step = is_lazy(data) and shuffles(data) == shuffles(vector)
    if not (in_step or (has_order(data) and has_order(vector))):
        raise no_order(
            f"pair the {name} with the rows",
            "Pass columns of one Dask data frame, or call persist() on that frame before you take "
            "columns or arrays from it.",
        )
    for one, other in (data, vector), (vector, data):
        if sorted_by_from_pandas(one) and not (has_index(other) or _from_pandas(other)):
            raise InputError(
                f"Cannot pair the {name} with the rows by position: from_pandas has sorted one "
                "side by its index. Give both the same index, or use from_pandas(sort=False)."
            )


def sorted_by_from_pandas(value: Any) -> bool:
    """Say whether a Dask frame has its rows in another order than the table it was made from."""
    if not (is_lazy(value) and has_index(value)):
        return False
    from dask.dataframe.dask_expr.io import FromPandas

    sources = value.expr.find_operations(FromPandas)
    return any(x.sort and not x.operand("frame").index.is_monotonic_increasing for x in sources)


def _name(key: Any) -> str:
    return str(key[0] if isinstance(key, tuple) else key)


def _sorted_by_unique_index(value: Any) -> bool:
    if not (has_index(value) and value.known_divisions):
        return False
    rising = value.index.map_partitions(_rises, meta=(None, bool))
    return bool(rising.all().compute())


def _rises(index: Any) -> Any:
    import pandas as pd

    return pd.Series([index.is_monotonic_increasing and index.is_unique])


def _from_pandas(value: Any) -> bool:
    """Say whether an array was made from a frame, and so was sorted with it."""
    return is_lazy(value) and any("frompandas" in _name(key) for key in value.__dask_graph__())
