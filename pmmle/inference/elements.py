"""Choosing elements of variables by the labels that tables show."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from pmmle.core.arrays import Array, Values
from pmmle.core.errors import InputError, unknown_name
from pmmle.core.variables import Variable, unwrapped


@dataclass(frozen=True)
class Elements:
    """Some elements: their labels, and runs of flat indices within named variables."""

    labels: list[str]
    runs: list[tuple[str, Array]]

    def pick(self, values: Values, trailing: int = 0) -> Array:
        """Stack the chosen elements of `values`, keeping the last `trailing` axes."""
        parts = []
        for name, indices in self.runs:
            array = np.asarray(values[name])
            split = array.ndim - trailing
            size = int(np.prod(array.shape[:split]))
            parts.append(array.reshape(size, *array.shape[split:])[indices])
        return np.concatenate(parts) if parts else np.empty((0,) * (1 + trailing))

    def owners(self, variables: Sequence[Variable]) -> list[Variable]:
        """Return the variable of each chosen element."""
        by_name = {variable.name: variable for variable in variables}
        return [by_name[name] for name, _ in self.each()]

    def near(self, variables: Sequence[Variable], values: Array, centres: Array) -> Array:
        """Move the angles in `values`, whose last axis is the elements, to beside `centres`."""
        turns = np.array([variable.turn for variable in self.owners(variables)])
        moved, angles = values.copy(), np.isfinite(turns)
        moved[..., angles] = unwrapped(values[..., angles], centres[angles], turns[angles])
        return moved

    def each(self) -> list[tuple[str, int]]:
        return [(name, int(index)) for name, indices in self.runs for index in indices]


def select(variables: Sequence[Variable], var_names: str | Sequence[str] | None) -> Elements:
    """Resolve variable names and element labels. None leaves out the per-row variables."""
    by_name = {variable.name: variable for variable in variables}
    if var_names is None:
        var_names = [variable.name for variable in variables if variable.role != "per_row"]
    if not np.iterable(var_names):
        raise InputError(
            f"var_names must be a name or a list of names, not {var_names!r}. Give other arguments "
            "by keyword, as in confint(prob=0.95)."
        )
    labels: list[str] = []
    runs: list[tuple[str, Array]] = []
    for wanted in [var_names] if isinstance(var_names, str) else var_names:
        if isinstance(wanted, str) and wanted in by_name:
            whole = by_name[wanted].labels()
            labels += whole
            runs.append((wanted, np.arange(len(whole))))
        else:
            variable, index = find_element(variables, wanted, "var_names")
            labels.append(variable.labels()[index])
            runs.append((variable.name, np.array([index])))
    return Elements(labels, runs)


def find_element(variables: Sequence[Variable], label: str, argument: str) -> tuple[Variable, int]:
    """Return the variable and flat index behind a label such as ``b[age]`` or ``cov[0,1]``."""
    known = [variable.name for variable in variables]
    for variable in variables:
        if str(label).startswith(f"{variable.name}["):
            known = variable.labels()
            for spellings in known, [spelling.replace(", ", ",") for spelling in known]:
                if label in spellings:
                    return variable, spellings.index(label)
    raise unknown_name(argument, label, known)
