"""Names as PyMC and xarray's trees take them."""

from dataclasses import replace

from pmmle.likelihood import Variable


def escaped(name: str) -> str:
    """Percent-encode a slash, which both refuse, and an ending that means something to PyMC."""
    # A colon ends a submodel's prefix, and sigma_log__ is how PyMC names a transformed variable.
    if name.endswith(":") or (name.endswith("__") and name.count("_") > 2):
        name = f"{name[:-1]}%{ord(name[-1]):X}"
    return name.replace("/", "%2F")


def renamed(variable: Variable) -> Variable:
    """Escape the name of a variable and those of its dims."""
    coords = {escaped(dim): labels for dim, labels in variable.coords.items()}
    return replace(variable, name=escaped(variable.name), coords=coords)
