"""The parts of an integral over random effects, against dense algebra and one another."""

import numpy as np
import pymc as pm
import pytensor.tensor as pt
import pytest
from hypothesis import given
from hypothesis import strategies as st
from pytest import approx
from scipy import sparse

import pmmle
from pmmle.graph.integrals.by_probes import ByProbes
from pmmle.graph.integrals.by_rows import ByRows
from pmmle.graph.integrals.cholesky import Factor
from pmmle.graph.integrals.elimination import Elimination
from pmmle.graph.integrals.mode import Modes
from pmmle.graph.integrals.quadrature import grid
from pmmle.graph.integrals.rule import Integral
from pmmle.graph.integrals.sampling import sample
from pmmle.graph.program import Options, Program
from pmmle.optimise.differences import difference_gradient


@given(st.integers(1, 150), st.floats(0.001, 0.2), st.integers(0, 99))
def test_the_factor_and_its_slopes_equal_dense_algebra(size, density, seed):
    rng = np.random.default_rng(seed)
    root = sparse.random_array((size, size), density=density, rng=rng)
    matrix = (root @ root.T + sparse.eye_array(size)).toarray()
    layout, (rows, columns) = Elimination.of(sparse.csr_array(matrix)), np.nonzero(np.tril(matrix))
    stored = layout.locate(rows, columns)

    def factored(entries):
        lower = layout.zeros()
        lower[stored] = entries
        return Factor.of(layout, lower)

    factor, (scores, slopes) = factored(matrix[rows, columns]), rng.normal(size=(2, 3, size))
    assert factor.solve(scores) == approx(np.linalg.solve(matrix, scores.T).T)
    assert 2 * np.log(factor.pivots).sum() == approx(np.linalg.slogdet(matrix)[1])
    inverse = np.linalg.inv(matrix)[rows, columns] / np.where(rows == columns, 2, 1)
    assert -factor.determinant_slopes[stored] == approx(inverse, abs=1e-12)
    counts, way = rng.uniform(1, 2, size), rng.normal(size=len(rows))
    ahead, behind = (
        np.vdot(slopes, near.colour(scores)) - counts @ np.log(near.pivots)
        for near in (factored(matrix[rows, columns] + k * way) for k in (1e-6, -1e-6))
    )
    pulled = factor.pull(counts, factor.colour(scores), slopes)[stored]
    assert pulled @ way == approx((ahead - behind) / 2e-6, rel=1e-5, abs=1e-6)


RNG = np.random.default_rng(0)
G, H = np.indices((9, 4)).reshape(2, -1)
X, Y = RNG.normal(size=(36, 2)), RNG.poisson(1.2, 36)


def effect(name="u", size=9):
    return pm.Normal(name, 0, pm.HalfNormal(f"sd_{name}"), shape=size)


def line():
    return X @ pm.Normal("b", shape=2) + effect()[G]


def slopes():
    chol = pm.LKJCholeskyCov("chol", n=2, eta=1, sd_dist=pm.Exponential.dist(1))[0]
    return (pm.MvNormal("u", pm.Normal("b", shape=2), chol=chol, shape=(9, 2))[G] * X).sum(axis=1)


def counts(logs):
    pm.Poisson("y", pt.exp(logs), observed=Y)


def explicit_classes():
    means = pm.Normal("m", [0, 1])[pm.Categorical("k", pm.Dirichlet("w", [1, 1]), shape=36)]
    pm.Normal("y", means + line(), 1.5, observed=Y)


MODELS = {
    "slopes": lambda: counts(slopes()),
    "crossed": lambda: counts(line() + effect("v", 4)[H]),
    "zero sum": lambda: counts(pm.ZeroSumNormal("u", pm.HalfNormal("sd"), shape=36)),
    "sparse": lambda: counts(pm.HalfNormal("sd") * pt.dot(np.eye(9)[G], pm.Normal("z", shape=9))),
    "same data": lambda: pm.Bernoulli(
        "y",
        logit_p=effect(size=18)[:, None] + pm.Normal("b", shape=2),
        observed=Y.reshape(18, 2) > 1,
    ),
    "two predictors": lambda: pm.Normal("y", line(), pt.exp(effect("v")[G] / 9), observed=Y),
    "extra zeros": lambda: pm.ZeroInflatedNegativeBinomial(
        "y", psi=pm.Beta("p", 9, 1), mu=pt.exp(line()), alpha=pm.HalfNormal("a", 5), observed=Y
    ),
    "ordered": lambda: pm.OrderedProbit(
        "y",
        line(),
        pm.Normal("c", [0, 1], transform=pm.distributions.transforms.ordered),
        observed=Y % 3,
    ),
    "softmax": lambda: pm.Categorical("y", logit_p=line()[:, None] * np.arange(3), observed=Y % 3),
    "censored": lambda: pm.Censored(
        "y",
        pm.Weibull.dist(pm.HalfNormal("k"), pt.exp(line())),
        None,
        2.0,
        observed=np.minimum(Y + 0.5, 2),
    ),
    "mixture": lambda: pm.NormalMixture(
        "y", pm.Dirichlet("w", [1, 1]), line()[:, None] + [0, 1], 1.5, observed=Y
    ),
    "explicit classes": explicit_classes,
    "gamma effects": lambda: pm.Poisson(
        "y", pm.Gamma("u", pm.HalfNormal("a", 3), 2, shape=9)[G], observed=Y
    ),
    "summed": lambda: pm.Potential("y", 0.5 * (Y * (logs := line()) - pt.exp(logs)).sum() + 1),
}


@pytest.mark.parametrize("name", MODELS)
@np.errstate(all="ignore")
def test_linear_predictors_give_what_the_whole_graph_does_and_exact_gradients(name):
    with pm.Model() as model:
        MODELS[name]()
    program = Program(model, Options())
    joint, x, effects = program.joint(program.density), program.generic, program.effects
    direct = effects.integral(joint, program.graph, x)
    assert isinstance(direct.density, ByRows)
    assert (direct.density.whole is not None) == (name == "same data")
    probes = ByProbes(joint, x, effects.effects.start, effects.effects.blocks)
    assert set(probes.sizes) == set(direct.density.sizes) or name == "summed"
    probed, density = Integral(Modes(probes), joint.space), direct.density
    rules = [None, grid(3, density.sizes.max())] if probes.sizes.max() <= 3 else [None]
    for rule in rules:
        (value, slopes), (same, rough) = (each.under(rule).gradient(x) for each in (direct, probed))
        assert (value, *slopes) == approx((same, *rough), rel=1e-6, abs=1e-6)
    drawn = sample(density, direct.modes.at(x), 16, np.random.default_rng(0)).rule
    for integral in map(direct.under, [*rules, drawn]):
        mode = integral.modes.at(x)
        exact = integral.slopes(mode, integral.weigh(mode)[1])
        assert exact == approx(
            difference_gradient(integral.value, x, joint.space.bounded)[1], abs=1e-5
        )


def test_a_model_without_linear_predictors_gets_quadrature_too():
    def fit(wrapped):
        with pm.Model() as model:
            counts(wrapped(line()))
        return pmmle.fit(model, starts=1)

    plain, opaque = fit(lambda logs: logs), fit(lambda logs: pt.linalg.solve(np.eye(36), logs))
    assert opaque.loglik == approx(plain.loglik, abs=1e-6)
    assert "quadrature" in repr(opaque)
