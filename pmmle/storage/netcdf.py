"""The file of a saved fit: NetCDF-4 groups of numbers, and a JSON header that describes them."""

from __future__ import annotations

import json
import os
from collections.abc import Callable, Iterable, Sequence
from dataclasses import astuple
from pathlib import Path
from typing import Any, Final
from urllib.parse import quote

import numpy as np
import xarray as xr

from pmmle.core.arrays import Array, Values
from pmmle.core.errors import InputError
from pmmle.core.results import Results, Start
from pmmle.core.variables import Labelled, Variable
from pmmle.core.verdict import (
    BOUNDARY,
    FIXED,
    OK,
    STATUS_DTYPE,
    UNBOUNDED,
    UNCONVERGED,
    UNIDENTIFIED,
    Verdict,
)
from pmmle.data import Schema
from pmmle.inference.advice import advice
from pmmle.inference.estimate import Estimate
from pmmle.inference.likelihood import WithRows
from pmmle.mixtures.bound import BoundFamily
from pmmle.report.page import printable
from pmmle.storage.files import write_file
from pmmle.storage.tables import MOST_CELLS, Kept, Tables
from pmmle.storage.values import from_json, to_json

FORMAT = 1
ENGINE: Final = "h5netcdf"

# A status is stored as its position in this list.
STATUSES = np.array([OK, FIXED, BOUNDARY, UNIDENTIFIED, UNBOUNDED, UNCONVERGED], dtype=STATUS_DTYPE)


def write(
    path: str | os.PathLike[str], results: Results, estimate: Estimate | None, tables: Tables
) -> None:
    """Save a fit. A file at `path` is replaced only once the new one is complete."""
    latent = _unless_refused(lambda: _latent(estimate) if estimate else results.latent)
    codes = {name: _codes(status) for name, status in results.verdict.status.items()}
    named = {"params": results.params, "se": results.se, "status": codes}
    groups = {
        group: _dataset((v, values[v.name]) for v in results.variables)
        for group, values in named.items()
    }
    groups["status"].attrs["flag_meanings"] = " ".join(STATUSES)
    groups |= {"latent": _dataset(latent or []), "latent_se": _dataset(results.latent_se or [])}
    arrays = {f"table_{i}": table.values for i, table in enumerate(tables.kept)}
    arrays |= {} if results.path is None else {"path": results.path}
    groups["tables"] = xr.Dataset(
        {name: ([f"{name}_{i}" for i in range(a.ndim)], a) for name, a in arrays.items()}
    )
    header = {key: to_json(value) for key, value in _header(results, tables, latent).items()}
    groups["/"] = xr.Dataset(attrs={"pmmle_format": FORMAT, "header": json.dumps(header)})
    # Built in memory: HDF5 crashes the process if one of its own writes fails.
    write_file(path, xr.DataTree.from_dict(groups).to_netcdf(engine=ENGINE))


def read(path: str | os.PathLike[str]) -> tuple[Results, Tables]:
    """Read a saved fit whole, and close the file."""
    file = Path(path).expanduser()
    if not file.is_file():
        raise InputError(f"There is no file {path}. Give the path that fit.save wrote to.")
    try:
        # Given a path, xarray may reuse a handle on the file that was there before.
        with (
            file.open("rb") as handle,
            xr.open_datatree(handle, engine=ENGINE, decode_cf=False) as tree,
        ):
            if (version := int(tree.attrs["pmmle_format"])) == FORMAT:
                return _restore(tree)
    except PermissionError:
        raise
    except (OSError, KeyError, TypeError, ValueError, IndexError, RuntimeError) as error:
        raise InputError(
            f"{path} is not a fit that fit.save wrote, or it is damaged "
            f"({type(error).__name__}: {error!s:.100}). Save the fit again."
        ) from error
    raise InputError(
        f"{path} has format {version}, and this pmmle reads format {FORMAT}. Load it with the "
        "version of pmmle that saved it, or a later one."
    )


def _header(results: Results, tables: Tables, latent: Labelled | None) -> dict[str, Any]:
    bound = results.predictor
    assert bound is None or isinstance(bound, BoundFamily)
    return {
        "title": results.title,
        "loglik": results.loglik,
        "converged": results.verdict.converged,
        "finite_top": results.verdict.has_finite_top,
        "n_obs": results.n_obs,
        "n_params": results.n_params,
        "criteria": results.criteria,
        "digests": _unless_refused(lambda: results.fingerprint),
        "notes": list(results.notes),
        "advice": results.advice,
        "hidden": list(results.hidden),
        "potentials": list(results.potentials),
        "starts": [list(astuple(start)) for start in results.starts],
        "variables": [_entry(variable) for variable in results.variables],
        "latent": None if latent is None else [_entry(variable) for variable, _ in latent],
        "latent_se": results.latent_se and [_entry(variable) for variable, _ in results.latent_se],
        "restriction": list(results.restriction),
        "tables": [[table.call, table.labels] for table in tables.kept],
        "family": bound and bound.family,
        "columns": bound and _columns(bound.schema),
    }


def _restore(tree: xr.DataTree) -> tuple[Results, Tables]:
    header = {key: from_json(value) for key, value in json.loads(tree.attrs["header"]).items()}

    def group(name: str, entries: list[Any]) -> Labelled:
        variables = (Variable(*entry) for entry in entries)
        return [(v, tree[name][_name(v.name)].to_numpy().reshape(v.shape)) for v in variables]

    def values(name: str) -> Values:
        return {variable.name: array for variable, array in group(name, header["variables"])}

    arrays = {name: array.to_numpy() for name, array in tree["tables"].data_vars.items()}
    status = {name: np.asarray(STATUSES[x], STATUS_DTYPE) for name, x in values("status").items()}
    verdict = Verdict(status, header["converged"], header["finite_top"])
    variables, family = tuple(Variable(*entry) for entry in header["variables"]), header["family"]
    if "digests" not in header:
        header |= _upgrade(header, variables, values("params"), verdict)
    results = Results(
        title=header["title"],
        variables=variables,
        n_obs=header["n_obs"],
        params=values("params"),
        loglik=header["loglik"],
        starts=tuple(Start(*start) for start in header["starts"]),
        path=arrays.get("path"),
        notes=tuple(header["notes"]),
        hidden=tuple(header["hidden"]),
        potentials=tuple(header["potentials"]),
        restriction=tuple(header.get("restriction", ())),
        predictor=family and BoundFamily.of(family, _schema(family, *header["columns"])),
        verdict=verdict,
        advice=header["advice"],
        se=values("se"),
        n_params=header["n_params"],
        criteria=header["criteria"],
        fingerprint=header["digests"],
        latent=None if header["latent"] is None else group("latent", header["latent"]),
        latent_se=None
        if (errors := header.get("latent_se")) is None
        else group("latent_se", errors),
    )
    tables = enumerate(header["tables"])
    return results, Tables([Kept(call, rows, arrays[f"table_{i}"]) for i, (call, rows) in tables])


def _upgrade(
    header: dict[str, Any], variables: Sequence[Variable], params: Values, verdict: Verdict
) -> dict[str, Any]:
    """Work out the two entries that the first files lack, from ``cautions`` and ``fingerprint``."""
    parts = header["fingerprint"] and header["fingerprint"].split("/")
    names = ["rows"] if header["family"] else ["cells", "sorted", "order"]
    words = "\n".join([*advice(variables, params, verdict, None), *header["cautions"]])
    return {
        "advice": header.get("advice", words),
        "digests": parts and {name: [part] for name, part in zip(names, parts, strict=False)},
    }


def _latent(estimate: Estimate) -> Labelled:
    """Return the hidden variables, but not a mixture's responsibilities for very many rows."""
    rows = estimate.likelihood
    return rows.hidden_estimates(estimate.peak, MOST_CELLS) if isinstance(rows, WithRows) else []


def _unless_refused[T](compute: Callable[[], T]) -> T | None:
    """Return None for what the fit can no longer give, since the rest is still worth saving."""
    try:
        return compute()
    except InputError:
        return None


def _entry(variable: Variable) -> list[Any]:
    return [variable.name, {dim: _listed(x) for dim, x in variable.coords.items()}, variable.role]


def _columns(schema: Schema) -> list[Any]:
    return [_listed(schema.names), schema.named, schema.flat, _listed(schema.source), schema.levels]


def _schema(family: Any, names: Sequence[Any], *rest: Any) -> Schema:
    return Schema(names, family.claim(names)[1], *rest)


def _listed(labels: Sequence[Any]) -> Sequence[Any]:
    return labels if isinstance(labels, range) else list(labels)


def _codes(status: Array) -> Array:
    return np.select(
        [status == word for word in STATUSES], list(np.arange(len(STATUSES), dtype=np.int8))
    )


def _name(name: str) -> str:
    """Escape what NetCDF does not allow in a name."""
    return quote(name, safe=":")


def _dataset(pairs: Iterable[tuple[Variable, Array]]) -> xr.Dataset:
    """Label arrays for other programs. pmmle itself reads the exact labels from the header."""
    arrays, coords = {}, {}
    for variable, values in pairs:
        arrays[_name(variable.name)] = ([_name(dim) for dim in variable.coords], values)
        for dim, labels in variable.coords.items():
            numeric = isinstance(labels, range) or all(type(x) in (int, float) for x in labels)
            plain = np.array(labels) if numeric else np.empty(0, dtype=object)
            coords[_name(dim)] = plain if plain.dtype != object else [printable(x) for x in labels]
    return xr.Dataset(arrays, {dim: x for dim, x in coords.items() if dim not in arrays})
