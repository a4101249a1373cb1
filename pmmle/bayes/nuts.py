"""Sampling with PyMC, from chains started around the ML estimate, with labels aligned to it."""

import inspect
import itertools
import os
from collections.abc import Callable, Iterator, Mapping
from contextlib import nullcontext
from dataclasses import dataclass
from typing import Any

import numpy as np
import pymc as pm
import xarray as xr
from pymc.blocking import DictToArrayBijection, RaveledVars
from pymc.step_methods.hmc.quadpotential import QuadPotentialDiagAdapt, QuadPotentialFull
from pytensor.gradient import NullTypeGradError

from pmmle.bayes.draws import thinned
from pmmle.bayes.interrupts import stopping_on_interrupt
from pmmle.bayes.modes import Mode, all_modes, local_scales, mode_above
from pmmle.bayes.target import Target
from pmmle.core.arrays import Array, Values
from pmmle.core.errors import InputError
from pmmle.core.objective import Objective, Space
from pmmle.core.variables import unwrapped
from pmmle.graph.backend.compiling import compile_arguments, quickly

# A Hessian costs a gradient per coordinate, and a dense metric their square at every step.
MOST_CLIMBED, MOST_DENSE = 1000, 300

# With the metric known, only the step size is left to tune. From a peak, only the scales are.
TUNE_STEP_SIZE, TUNE_SCALES = 300, 600

_NUTS_SETTINGS = {"target_accept", "max_treedepth", "early_max_treedepth", "step_scale", "Emax"}


@dataclass(frozen=True)
class Run:
    """The relabelled draws of the free variables, and the peaks on which chains were started."""

    idata: xr.DataTree
    peaks: list[Values]


def known_options() -> set[str]:
    """Name the arguments that ``pm.sample`` takes, those for its step methods included."""
    named = {*inspect.signature(pm.sampling.mcmc.sample).parameters} - {"kwargs"}
    return named | _NUTS_SETTINGS | {method.name for method in pm.step_methods.STEP_METHODS}


def sample(target: Target, rng: np.random.Generator, options: Mapping[str, Any]) -> Run:
    """Run ``pm.sample``. Whatever `options` set takes the place of what is chosen here."""
    model = target.evaluator.model
    options = dict(options)
    if settings := options.pop("nuts_sampler_kwargs", None):
        # PyMC's older name for the same thing.
        options["nuts"] = {**settings, **options.get("nuts", {})}
    arguments = {
        "cores": min(options["chains"], os.cpu_count() or 1),
        "quiet": not options["progressbar"],
        "random_seed": rng.spawn(1)[0],
        "var_names": [rv.name for rv in model.free_RVs],
        "initvals": target.start,
        # They would run before relabelling, and so report label switching as a failure.
        "compute_convergence_checks": False,
    }
    peaks = [target.start]
    if not {"init", "initvals"} & options.keys() and options.get("nuts_sampler") in (None, "pymc"):
        with np.errstate(all="ignore"):
            if density := LogPosterior.of(target, options):
                modes = density.modes(rng)
                peaks = [density.natural(mode.y) for mode in modes]
                arguments |= density.sampler(modes, rng, options)
    # Once NUTS is built, all that is left to compile is the cheap function that records a draw.
    with stopping_on_interrupt(), quickly() if "step" in arguments else nullcontext():
        idata = pm.sample(model=model, **(arguments | options))
    _relabel_in_place(idata, target)
    return Run(idata, peaks)


class LogPosterior(Objective):
    """The compiled log posterior that NUTS will use, as a function of one flat vector."""

    def __init__(self, target: Target, function: Any) -> None:
        self.target, self.function = target, function
        self.model = target.evaluator.model
        self._start = self._ravel(target.evaluator.point(target.start))
        unbounded = np.zeros(len(self._start.data), dtype=bool)
        self.space = Space(unbounded, unbounded)

    @classmethod
    def of(cls, target: Target, options: Mapping[str, Any]) -> "LogPosterior | None":
        """Compile it, unless the model needs another sampler than NUTS, which PyMC then chooses."""
        model = target.evaluator.model
        if model.discrete_value_vars:
            return None
        compiling = compile_arguments(options.get("backend"), options.get("compile_kwargs"))
        point = target.evaluator.point(target.start)
        try:
            function = model.logp_dlogp_function(
                ravel_inputs=True, initial_point=point, **compiling
            )
        except (NotImplementedError, NullTypeGradError):
            return None
        return cls(target, function)

    def value(self, y: Array) -> float:
        return self.gradient(y)[0]

    def gradient(self, y: Array) -> tuple[float, Array]:
        try:
            height, slope = self.function(y.astype(self.function.dtype))
        except np.linalg.LinAlgError:
            return -np.inf, np.full_like(y, np.nan)
        return float(height), np.array(slope, dtype=float)

    def natural(self, y: Array) -> Values:
        point = DictToArrayBijection.rmap(RaveledVars(y, self._start.point_map_info))
        return self.target.evaluator.values(point)

    def modes(self, rng: np.random.Generator) -> list[Mode]:
        """Find where to start chains: on the peak above the ML estimate, and on any rival."""
        with quickly():
            default = self._ravel(self.model.initial_point(0)).data
        starts = [y for y in (self._start.data, default) if np.isfinite(self.value(y))]
        if not starts:
            raise InputError(
                "The posterior density is 0 both at the ML estimate and at the model's initial "
                "point. Widen the priors so that they allow the estimate and any fixed= values."
            )
        if not self.target.hierarchical and len(default) <= MOST_CLIMBED:
            for y in starts:
                home, end = mode_above(self, y)
                if home:
                    others = self._other_starts(home, default, rng)
                    return all_modes(self, home, end, others, self._canonical(home), rng)
        # An unbounded estimate can lie absurdly far out in the prior's tail.
        heights = [self.value(y) for y in starts]
        return [local_scales(self, starts[-1 if heights[0] < heights[-1] - 100 else 0])]

    def sampler(
        self, modes: list[Mode], rng: np.random.Generator, options: dict[str, Any]
    ) -> dict[str, Any]:
        """Return arguments for ``pm.sample``. The settings of NUTS are taken out of `options`."""
        home, size = modes[0], len(modes[0].y)
        known = len(modes) == 1 and size <= MOST_DENSE and home.is_normal(self, rng)
        if known:
            metric = QuadPotentialFull(home.root @ home.root.T)
        else:
            metric = QuadPotentialDiagAdapt(size, home.y, home.variances, 10)
        settings = {key: options.pop(key) for key in _NUTS_SETTINGS & options.keys()}
        step = pm.NUTS(
            model=self.model,
            potential=metric,
            logp_dlogp_func=self.function,
            initial_point=self.target.evaluator.point(self.target.start),
            **({"step_scale": 1.0} if known else {}) | options.pop("nuts", {}) | settings,
        )
        homes = itertools.islice(itertools.cycle(modes), options["chains"])
        starts = [self.natural(mode.nearby(self, rng)) for mode in homes]
        tune = TUNE_STEP_SIZE if known else TUNE_SCALES if home.root.ndim == 2 else None
        return {"step": step, "initvals": starts, "tune": tune}

    def _other_starts(
        self, home: Mode, default: Array, rng: np.random.Generator
    ) -> Iterator[Array]:
        yield -home.y
        yield from default + rng.uniform(-2, 2, (4, len(default)))
        # Priors that tell components apart may prefer another order than the ML fit's.
        for symmetry in self.target.symmetries:
            if not symmetry.exchangeable:
                for order in itertools.islice(itertools.permutations(range(symmetry.count)), 1, 24):
                    yield self._vector(symmetry.permute(self.natural(home.y), np.array(order)))

    def _canonical(self, home: Mode) -> Callable[[Array], Array | None]:
        target, reference = self.target, self.natural(home.y)

        transforms = {
            self.model.rvs_to_values[rv].name: step
            for rv, step in self.model.rvs_to_transforms.items()
        }
        marks = {
            name: np.full(shape, getattr(transforms[name], "name", None) == "circular")
            for name, shape, *_ in self._start.point_map_info
        }
        angles = self._ravel(marks).data.astype(bool)

        def canonical(y: Array) -> Array | None:
            # The sampler's space repeats each peak once in every turn of an angle.
            y = np.where(angles, unwrapped(y, home.y, 2 * np.pi), y)
            if not target.symmetries:
                # In a mixture whose symmetry is unknown, an equal height marks a relabelling.
                mirrored = target.mixtures and abs(self.value(y) - home.height) < 0.01
                return None if mirrored else y
            values = self.natural(y)
            for symmetry in target.symmetries:
                if symmetry.exchangeable:
                    values = symmetry.permute(values, symmetry.order(values, reference))
            return self._vector(values)

        return canonical

    def _vector(self, values: Values) -> Array:
        return np.asarray(self._ravel(self.target.evaluator.point(values)).data)

    def _ravel(self, point: Values) -> RaveledVars:
        return DictToArrayBijection.map({v.name: point[v.name] for v in self.model.value_vars})


def _relabel_in_place(idata: xr.DataTree, target: Target) -> None:
    posterior: Any = idata["posterior"]
    for name, draws in target.relabel(thinned(idata)).items():
        posterior[name] = posterior[name].copy(data=draws.reshape(posterior[name].shape))
