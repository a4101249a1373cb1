"""A support is where the prior has density, whatever transform PyMC uses for it."""

import numpy as np
import pymc as pm
import pymc.dims as pmd
import pytensor.tensor as pt
import pytest
from pymc.distributions import transforms
from pytest import approx
from scipy import optimize, stats

import pmmle
from corpus import pitfalls
from corpus.pitfalls import declared
from pmmle.graph.backend.compiling import quickly

pytestmark = pytest.mark.filterwarnings("ignore:No safe default transform")


def uniforms(*ranges):
    return [pm.Uniform.dist(*ends) for ends in ranges]


def shifted(size):
    return 2 + pt.exp(pm.Normal.dist(size=size))


def between_one_and_three(value):
    return pt.switch((value > 1) & (value < 3), -np.log(2), -np.inf)


INF = np.inf
RANGES = {
    name: (pitfalls.POSITIVE_PRIORS[name], 0, top)
    for name, top in zip(pitfalls.POSITIVE_PRIORS, [1, 1, INF, INF, 0.8, 1], strict=True)
} | {
    "shifted_wald": (lambda: pm.Wald("m", 1, 1, alpha=2, initval=3), 2, INF),
    "truncated_beta": (lambda: pm.Truncated("m", pm.Beta.dist(2, 2), lower=0.3), 0.3, 1),
    "uniforms": (lambda: pm.Mixture("m", [0.5, 0.5], uniforms((1, 3), (2, 4))), 1, 4),
    "generated": (lambda: pm.CustomDist("m", dist=shifted), 2, INF),
    "squashed": (
        lambda: pm.CustomDist("m", dist=lambda size: pt.tanh(pm.Normal.dist(size=size))),
        -1,
        1,
    ),
    "curved": (lambda: pm.CustomDist("m", logp=lambda m: pt.log(4 - m**2)), -2, 2),
    "written_out": (lambda: pm.CustomDist("m", logp=between_one_and_three, initval=2), 1, 3),
    "no_transform": (lambda: pm.Uniform("m", 2, 5, default_transform=None), 2, 5),
    "with_dims": (lambda: pmd.Censored("m", pmd.Normal.dist(), lower=1, upper=2).values, 1, 2),
    "thin_tail": (lambda: pm.SkewNormal("m", alpha=5), -INF, INF),
    "thinner_tail": (lambda: pm.Gumbel("m", 0, 0.001), -INF, INF),
}


def mean_under(prior, y):
    with pm.Model() as model:
        pm.Normal("y", prior(), 1, observed=y)
    return model


def flat_mode(model):
    options = {"jitter": False, "return_inferencedata": True, "progressbar": False}
    with quickly():
        mode = pm.find_MAP(model=pmmle.flat(model), ftol=1e-15, gtol=1e-12, **options)
    return mode.posterior.isel(chain=0, draw=0)


@pytest.mark.filterwarnings("ignore:Boundary")
@pytest.mark.parametrize("name", RANGES)
def test_an_estimate_stops_where_its_prior_ends(name):
    prior, lower, upper = RANGES[name]
    for mean in -30, 30:
        fit = pmmle.fit(mean_under(prior, mean + np.array([-1.0, 1.0])))
        expected = np.clip(mean, lower, upper)
        assert fit.params["m"] == approx(expected, abs=1e-12)
        assert fit.status["m"] == ("ok" if expected == mean else "boundary")


@pytest.mark.parametrize("name", pitfalls.POSITIVE_PRIORS)
def test_a_flat_prior_ends_there_too(name):
    assert flat_mode(declared(pitfalls.positive_mean, name))["m"] == approx(0, abs=1e-4)


def test_a_bound_that_another_parameter_sets():
    with pm.Model() as model:
        low = pm.Normal("low")
        high = pm.Censored("high", pm.Normal.dist(), lower=low, upper=None)
        pm.Normal("y", pt.stack([low, high]), 1, observed=[5, 1])
    with pytest.warns(pmmle.FitWarning, match="Boundary: low, high"):
        assert pmmle.fit(model).summary()["estimate"].tolist() == approx([3, 3])


def test_a_hole_in_a_support():
    def prior():
        return pm.Mixture("m", [0.5, 0.5], uniforms((0, 1), (3, 4)), initval=0.5)

    model = mean_under(prior, [2.3])
    with pytest.warns(pmmle.FitWarning, match="Boundary: m"):
        assert pmmle.fit(model).params["m"] == approx(3)
    with quickly():
        assert pmmle.flat(model).compile_logp()({"m_interval__": 0.0}) == -INF


def test_an_estimate_outside_a_support_that_cannot_be_read_is_refused():
    def disc(value, centre):
        return pt.switch(((value - centre) ** 2).sum() < 4, 0.0, -np.inf)

    with pytest.raises(pmmle.FitError, match=r"m = \[5\. 0\.\], where .* prior has no density"):
        pmmle.fit(
            mean_under(
                lambda: pm.CustomDist("m", np.zeros(2), logp=disc, signature="(n)->(n)"),
                [5.0, 0.0],
            )
        )


@pytest.mark.parametrize("known", [1.5, 2])
def test_a_point_mass_is_fixed(known):
    model = mean_under(lambda: pm.DiracDelta("m", known) + pm.Normal("rest"), [7.0])
    fit = pmmle.fit(model)
    assert fit.summary()["estimate"].tolist() == approx([known, 7 - known])
    assert (fit.status["m"], fit.n_params) == ("fixed", 1)
    assert pmmle.flat(model)["m"].owner.op.name == "diracdelta"


@pytest.mark.slow
def test_bounds_on_a_covariances_spreads():
    def loss(values):
        sd, r = values
        return -stats.multivariate_normal.logpdf(
            pitfalls.PAIRS, cov=[[4, 2 * sd * r], [2 * sd * r, sd**2]]
        ).sum()

    best = optimize.minimize(loss, [1, 0], bounds=[(0.1, 2), (-0.9, 0.9)], tol=1e-12)
    model = declared(pitfalls.bounded_spreads)
    with pytest.warns(pmmle.FitWarning, match="sd_dist of chol has bounds"):
        fit = pmmle.fit(model)
    assert fit.loglik == approx(-best.fun)
    assert fit.status["chol_stds"].values.tolist() == ["boundary", "ok"]
    for stds in fit.params["chol_stds"], flat_mode(model)["chol_stds"]:
        assert stds.values == approx([2, best.x[0]], abs=1e-4)


def test_the_flat_prior_on_bounded_spreads_has_the_right_jacobian():
    model = pmmle.flat(declared(pitfalls.bounded_spreads))
    transform, y = model.rvs_to_transforms[model["chol"]], np.array([0.3, -0.8, 1.1])
    with quickly():
        jacobian = optimize.approx_fprime(y, lambda y: transform.backward(pt.as_tensor(y)).eval())
        claimed = transform.log_jac_det(pt.as_tensor(y)).eval()
    assert claimed == approx(np.linalg.slogdet(jacobian)[1], abs=1e-5)


class AboveTheMean(transforms.Transform):
    name, ndim_supp = "above", 0

    def forward(self, value, *inputs):
        return pt.log(value - inputs[-2])

    def backward(self, y, *inputs):
        return inputs[-2] + pt.exp(y)


class Standardised(transforms.Transform):
    name, ndim_supp = "standardised", 0

    def forward(self, value, *inputs):
        return (value - inputs[-2]) / inputs[-1]

    def backward(self, y, *inputs):
        return inputs[-2] + inputs[-1] * y


class Steps(transforms.Transform):
    name, ndim_supp = "steps", 1

    def forward(self, value, *inputs):
        return pt.concatenate([value[:1], value[1:] - value[:-1]]) / inputs[-1]

    def backward(self, y, *inputs):
        return pt.cumsum(y * inputs[-1])


@pytest.mark.filterwarnings("ignore:Boundary")
@pytest.mark.parametrize(
    ("transform", "expected"), [(AboveTheMean, [2, 5]), (Standardised, [-1, 5]), (Steps, [-1, 5])]
)
def test_a_users_transform_that_reads_its_inputs(transform, expected):
    def prior():
        return pm.Normal("m", 2, 3, shape=2, transform=transform(), initval=[3, 4])

    assert pmmle.fit(mean_under(prior, [-1, 5])).params["m"].values == approx(expected)


def test_the_warning_names_a_priors_bound():
    with pytest.warns(pmmle.FitWarning, match=r"mu is held back by its prior's upper bound, 1\."):
        pmmle.fit(declared(pitfalls.mean_past_its_prior))
    with pm.Model() as model:
        pm.Binomial("y", 12, pm.Uniform("p", 0, 1), observed=12)
    with pytest.warns(pmmle.FitWarning) as caught:
        pmmle.fit(model)
    assert "prior" not in str(caught[0].message)


@pytest.mark.parametrize(
    ("declare", "estimates"),
    [
        (pitfalls.descending_means, [4, 2.5, 2.5, -1]),
        (pitfalls.ordered_shares, [0.1, 0.25, 0.25, 0.4]),
    ],
)
def test_a_tied_pair_is_on_the_boundary(declare, estimates):
    with pytest.warns(pmmle.FitWarning, match="Boundary"):
        fit = pmmle.fit(declared(declare))
    assert fit.summary()["estimate"].tolist() == approx(estimates)
    assert fit.summary()["status"].tolist() == ["ok", "boundary", "boundary", "ok"]
    assert fit.converged


@pytest.mark.parametrize(
    ("prior", "turns"),
    [(lambda: pm.VonMises("mu", 0, 1), 0), (lambda: pm.Uniform("mu", 0, 2 * np.pi), 1)],
)
def test_an_angles_interval_goes_round_the_circle(prior, turns):
    fit, shift = pmmle.fit(declared(pitfalls.angles, prior)), 2 * np.pi * turns
    assert fit.params["mu"] == approx(-3.11757 + shift, abs=1e-5)
    limits = np.array([-3.34957, -2.88557]) + shift
    assert fit.confint("mu").loc["mu"].tolist() == approx(limits, abs=1e-5)
    assert fit.confint("mu", method="bootstrap", draws=100).loc["mu"].tolist() == approx(
        limits, abs=0.1
    )


def test_an_angle_in_degrees_and_what_is_derived_from_it():
    def prior():
        return pm.Deterministic("radians", pm.Uniform("mu", -180, 180) * np.pi / 180)

    fit, limits = pmmle.fit(declared(pitfalls.angles, prior)), np.array([-3.34957, -2.88557])
    assert fit.confint("mu").loc["mu"].tolist() == approx(np.degrees(limits), abs=1e-3)
    simulated = fit.confint("radians", method="bootstrap", draws=100)
    assert simulated.loc["radians"].tolist() == approx(limits, abs=0.1)


@pytest.mark.slow
def test_an_angles_posterior_is_summarised_on_the_circle():
    fit = pmmle.fit(declared(pitfalls.angles))
    row = pmmle.compare_bayes(fit, chains=2, cores=1, progressbar=False).table.loc["mu"]
    assert (row["mean"], row["sd"]) == approx((-3.118, 0.125), abs=0.03)


def test_a_circular_prior_is_only_a_range_if_the_likelihood_does_not_repeat():
    with pytest.warns(pmmle.FitWarning, match="Boundary: m"):
        assert pmmle.fit(mean_under(lambda: pm.VonMises("m", 0, 1), [4.0])).params["m"] == np.pi
