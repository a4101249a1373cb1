"""Scalar functions of a row, and their derivatives of any order.

PyTensor supplies each operation's derivative. Its own chain rule would take seconds over the third
derivatives of a mixture, which take milliseconds here, as equal expressions are one object.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable
from functools import reduce
from typing import Any
from weakref import WeakValueDictionary

import numpy as np

from pmmle.core.arrays import Array
from pmmle.graph.backend.scalars import Tree, numpy_function, partial_derivative


class NoStructureError(Exception):
    """A graph is no sum over rows of a function of a few linear predictors."""


class Expression:
    """An operation on `inputs`, or else a leaf, which `name` and `key` identify."""

    def __init__(self, name: str, inputs: tuple[Expression, ...], key: Any) -> None:
        self.name, self.inputs, self.key = name, inputs, key
        own = [] if inputs or name == "number" else [self]
        self.leaves: frozenset[Expression] = frozenset(own).union(*(v.leaves for v in inputs))
        self._slopes: dict[Expression, Expression] = {}

    def slope(self, leaf: Expression) -> Expression:
        """Differentiate in a leaf."""
        if leaf not in self.leaves or self is leaf:
            return number(self is leaf)
        if leaf not in self._slopes:
            self._slopes[leaf] = self._chain_rule([each.slope(leaf) for each in self.inputs])
        return self._slopes[leaf]

    def _chain_rule(self, slopes: list[Expression]) -> Expression:
        name, inputs = self.name, self.inputs
        if name in ("Add", "Sub", "Neg"):
            return apply(name, *slopes)
        if name == "Take":
            return apply(name, slopes[0], inputs[1])
        if name == "Switch":
            # The branch that is not taken may well have no slope.
            return apply(name, inputs[0], *slopes[1:])
        if name == "TrueDiv":
            return apply(name, apply("Sub", slopes[0], apply("Mul", self, slopes[1])), inputs[1])
        moving = (place for place, slope in enumerate(slopes) if slope is not ZERO)
        return apply("Add", *(apply("Mul", self._partial(k), slopes[k]) for k in moving))

    def _partial(self, place: int) -> Expression:
        name, inputs = self.name, self.inputs
        if name == "Mul":
            return inputs[1 - place]
        if name == "Exp":
            return self
        if name == "LogSumExp":
            return apply("Exp", apply("Sub", inputs[place], self))
        if name not in _OPERATIONS:
            return ZERO
        if (tree := partial_derivative(_OPERATIONS[name], len(inputs), place)) is None:
            raise NoStructureError
        return _grown(tree, inputs)


def _choose(test: Array, true: Array, false: Array) -> Array:
    # Most switches in a density guard against what never happens.
    count = np.count_nonzero(test)
    return false if not count else true if count == np.size(test) else np.where(test, true, false)


def _chained(function: Callable[..., Array]) -> Callable[..., Array]:
    return lambda *inputs: reduce(function, inputs)


#: The NumPy function of each operation, by PyTensor's name for it.
FUNCTIONS: dict[str, Callable[..., Array]] = {
    "Add": _chained(np.add),
    "Sub": np.subtract,
    "Neg": np.negative,
    "Mul": np.multiply,
    "TrueDiv": np.divide,
    "Exp": np.exp,
    "LogSumExp": _chained(np.logaddexp),
    "Switch": _choose,
    "Take": np.take,
    "GT": np.greater,
    "AND": np.logical_and,
    "OR": np.logical_or,
    "Invert": np.logical_not,
    "Indicator": lambda test: np.not_equal(test, 0) * 1.0,
}
_OPERATIONS: dict[str, Any] = {}
_KNOWN = WeakValueDictionary[tuple[Any, ...], Expression]()


def _expression(name: str, inputs: tuple[Expression, ...] = (), key: Any = None) -> Expression:
    # Inputs are alive for as long as their result is, so their addresses name them.
    identity = (name, key, *map(id, inputs))
    return _KNOWN.get(identity) or _KNOWN.setdefault(identity, Expression(name, inputs, key))


def leaf(kind: str, key: Any) -> Expression:
    """Return an input of some kind, such as a column of data or a predictor."""
    return _expression(kind, (), key)


def number(value: Any) -> Expression:
    """Return a constant. True and False are 1 and 0."""
    return _expression("number", (), float(value))


ZERO, ONE = number(0), number(1)


def applied(op: Any, inputs: Iterable[Expression]) -> Expression:
    """Apply one of PyTensor's scalar operations."""
    name, inputs = type(op).__name__, list(inputs)
    if name in ("Second", "Identity") or (name == "Cast" and "float" in op.o_type.dtype):
        return inputs[-1]
    if name not in FUNCTIONS:
        if name == "XOR" or (function := numpy_function(op)) is None:
            raise NoStructureError
        _OPERATIONS[name], FUNCTIONS[name] = op, function
    if len(inputs) > 2 and name in ("Mul", "Maximum", "Minimum", "AND", "OR"):
        return reduce(lambda left, right: apply(name, left, right), inputs)
    return apply(name, *inputs)


def _grown(tree: Tree, inputs: tuple[Expression, ...]) -> Expression:
    if not isinstance(tree, tuple):
        return number(tree)
    if len(tree) == 1:
        return inputs[tree[0]]
    parts = (_grown(part, inputs) for part in tree[1:])
    result = applied(tree[0], parts)
    return apply("Indicator", result) if result.name in TESTS else result


#: Operations whose results are true or false.
TESTS = frozenset({"LT", "LE", "GT", "GE", "EQ", "NEQ", "IsNan", "IsInf", "AND", "OR", "Invert"})


def apply(name: str, *inputs: Expression) -> Expression:
    """Apply an operation, and simplify the result."""
    if inputs and all(each.name == "number" for each in inputs):
        with np.errstate(all="ignore"):
            return number(FUNCTIONS[name](*(each.key for each in inputs)))
    simpler = _RULES[name](*inputs) if name in _RULES else None
    return simpler or _expression(name, inputs)


def _add(*inputs: Expression) -> Expression | None:
    kept = [each for each in inputs if each is not ZERO]
    if len(kept) < 2:
        return kept[0] if kept else ZERO
    return apply("Add", *kept) if len(kept) < len(inputs) else None


def _subtract(left: Expression, right: Expression) -> Expression | None:
    return left if right is ZERO else apply("Neg", right) if left is ZERO else None


def _negate(only: Expression) -> Expression | None:
    return only.inputs[0] if only.name == "Neg" else None


def _multiply(left: Expression, right: Expression) -> Expression | None:
    for one, other in (left, right), (right, left):
        if one is ZERO or other is ONE:
            return one
        if one.key == -1 and one.name == "number":
            return apply("Neg", other)
        if one.name == "Neg":
            return apply("Neg", apply("Mul", one.inputs[0], other))
    return None


def _divide(left: Expression, right: Expression) -> Expression | None:
    return left if left is ZERO or right is ONE else None


def _switch(test: Expression, true: Expression, false: Expression) -> Expression | None:
    if test.name == "number" or true is false:
        return false if test is ZERO else true
    if true.name == false.name and len(true.inputs) == len(false.inputs) == 1:
        return apply(true.name, apply("Switch", test, *true.inputs, *false.inputs))
    return None


def _both(left: Expression, right: Expression) -> Expression | None:
    return (
        ZERO if ZERO in (left, right) else right if left is ONE else left if right is ONE else None
    )


def _either(left: Expression, right: Expression) -> Expression | None:
    return (
        ONE if ONE in (left, right) else right if left is ZERO else left if right is ZERO else None
    )


def _at_most(left: Expression, right: Expression) -> Expression | None:
    is_positive = left is ZERO and right.name in ("Exp", "Sigmoid", "Softplus", "Sqr", "Abs")
    return ONE if is_positive or (left.name == "Sigmoid" and right is ONE) else None


def _log_sum(*inputs: Expression) -> Expression | None:
    return inputs[0] if len(inputs) == 1 else None


def _log(only: Expression) -> Expression | None:
    # A negative binomial's chance of 0, by which a hurdle divides. BetaInc has no simple slopes.
    if only.name == "BetaInc" and only.inputs[1] is ONE:
        return apply("Mul", only.inputs[0], apply("Log", only.inputs[2]))
    return only.inputs[0] if only.name == "Exp" else None


def _log_complement(only: Expression) -> Expression | None:
    """Undo a complement of a complement, which loses a censored row's far tail and its slope."""
    if only.name == "Switch" and only.inputs[2].name == "number":
        return apply("Switch", only.inputs[0], *(apply("Log1mexp", v) for v in only.inputs[1:]))
    return only.inputs[0] if only.name == "Log1mexp" else None


_RULES: dict[str, Callable[..., Expression | None]] = {
    "Add": _add,
    "Sub": _subtract,
    "Neg": _negate,
    "Mul": _multiply,
    "TrueDiv": _divide,
    "Switch": _switch,
    "Take": lambda table, places: None if any(v.name == "table" for v in table.leaves) else table,
    "AND": _both,
    "OR": _either,
    "LE": _at_most,
    "GE": lambda left, right: _at_most(right, left),
    "LogSumExp": _log_sum,
    "Log": _log,
    "Log1mexp": _log_complement,
}


def in_order(outputs: Iterable[Expression]) -> list[Expression]:
    """List the expressions behind `outputs`, each after its inputs."""
    ordered: dict[Expression, None] = {}
    pending = [(output, False) for output in outputs]
    while pending:
        expression, is_ready = pending.pop()
        if is_ready:
            ordered[expression] = None
        elif expression not in ordered:
            pending += [(expression, True), *((each, False) for each in expression.inputs[::-1])]
    return list(ordered)
