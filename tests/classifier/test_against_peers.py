"""The classifier beside independent answers: R's MASS, scikit-learn and SciPy."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse, special, stats
from sklearn.datasets import load_digits, load_iris, load_wine
from sklearn.discriminant_analysis import LinearDiscriminantAnalysis
from sklearn.naive_bayes import BernoulliNB, CategoricalNB, GaussianNB, MultinomialNB

import pmmle
from pmmle import Bernoulli, Categorical, Classifier, Mixture, Multinomial, MvNormal, Normal

IRIS, SPECIES = load_iris(return_X_y=True)
WINE, GROWER = load_wine(return_X_y=True)
GREY, DIGIT = load_digits(return_X_y=True)


def by_bayes_rule(log_densities, y):
    return special.softmax(np.transpose(log_densities) + np.log(np.bincount(y)), axis=1)


def with_gaps(X, share=0.15):
    return np.where(np.random.default_rng(0).random(X.shape) < share, np.nan, X)


@pytest.mark.reference("classifier")
def test_reference(case):
    X, y = case["data"][case["columns"]], case["data"][case["target"]]
    tied = case["name"].startswith("lda")
    classifier = Classifier(MvNormal(), shared=["cov"] * tied).fit(X, y)
    fits = [classifier.fits_[label] for label in case["classes"]]

    assert_allclose(classifier.class_prior_, case["params"]["priors"])
    for params in classifier.params_, {n: [fit.params[n] for fit in fits] for n in ("mu", "cov")}:
        assert_allclose(params["mu"], case["params"]["means"], rtol=1e-12)
        assert_allclose(params["cov"], case["params"]["covariances"], rtol=1e-10)
    rows = [int(row) for row in case["posterior"]]
    assert_allclose(classifier.predict_proba(X)[rows], [*case["posterior"].values()], rtol=1e-8)
    assert np.flatnonzero(classifier.predict(X) != y).tolist() == case["error_rows"]
    apart = sum(fit.loglik for fit in fits) - 150 * np.log(3), sum(f.n_params for f in fits) + 2
    together = (fits[0].loglik, fits[0].n_params) if tied else apart
    assert together == pytest.approx((case["loglik"], case["n_params"]))


@pytest.mark.parametrize(
    ("ours", "theirs", "X", "y"),
    [
        (Classifier(Normal()), GaussianNB(var_smoothing=0), WINE, GROWER),
        (Classifier(MvNormal(covariance="diag")), GaussianNB(var_smoothing=0), WINE, GROWER),
        (Classifier(MvNormal(), shared="cov"), LinearDiscriminantAnalysis("lsqr"), WINE, GROWER),
        (Classifier(Bernoulli(), smoothing=0.5), BernoulliNB(alpha=0.5), GREY > 7, DIGIT),
        (Classifier(Multinomial(), smoothing=1), MultinomialNB(), GREY, DIGIT),
        (Classifier(Multinomial(), smoothing=1), MultinomialNB(), sparse.csr_array(GREY), DIGIT),
        (Classifier(Bernoulli(), smoothing=1), BernoulliNB(), sparse.csc_matrix(GREY > 7), DIGIT),
        (Classifier(Categorical(), smoothing=2), CategoricalNB(alpha=2), GREY // 6, DIGIT),
        (
            Classifier(Normal(), class_prior=[0.7, 0.1, 0.2]),
            GaussianNB(priors=[0.7, 0.1, 0.2], var_smoothing=0),
            IRIS,
            SPECIES,
        ),
    ],
    ids=lambda value: type(value).__name__,
)
def test_equals_scikit_learn(ours, theirs, X, y):
    assert_allclose(ours.fit(X, y).predict_proba(X), theirs.fit(X, y).predict_proba(X), atol=1e-8)
    assert_array_equal(ours.predict(X), theirs.predict(X))


@pytest.mark.parametrize("smoothing", [0, 0.3])
@pytest.mark.parametrize("tied", [False, True])
def test_wide_discriminants_follow_their_formula(tied, smoothing):
    rng = np.random.default_rng(0)
    y = np.arange(1200) % 3
    X = (rng.normal(size=(1200, 110)) + 0.05 * y[:, None]) * rng.lognormal(0, 1, 110) + 1e4
    covs = [np.cov(X[y == k].T, bias=True) for k in range(3)]
    pooled = np.mean(covs, axis=0)
    covs = [pooled if tied else cov for cov in covs]
    covs = [(cov + smoothing * np.diag(np.diag(pooled))) / (1 + smoothing) for cov in covs]
    laws = [stats.multivariate_normal(X[y == k].mean(axis=0), covs[k]) for k in range(3)]
    classifier = Classifier(MvNormal(), shared=["cov"] * tied, smoothing=smoothing).fit(X, y)

    expected = by_bayes_rule([law.logpdf(X) for law in laws], y)
    assert_allclose(classifier.predict_proba(X), expected, atol=1e-7)
    # Close in on the boundary between two classes, where single precision cannot decide.
    near, far = X[expected.argmax(1) == 0][:50], X[expected.argmax(1) == 1][:50]
    for _ in range(26):
        middle = (near + far) / 2
        same = (classifier.predict_proba(middle).argmax(axis=1) == 0)[:, None]
        near, far = np.where(same, middle, near), np.where(same, far, middle)
    assert (classifier.predict(near) == 0).all()
    assert (classifier.predict(far) != 0).all()


def test_mixed_columns_multiply_their_densities():
    rng = np.random.default_rng(1)
    y = np.arange(90) % 2
    table = pd.DataFrame(
        {
            "id": np.arange(90),
            "wait": rng.exponential(1 + y),
            "calls": rng.poisson(2 + y),
            "plan": np.where(rng.random(90) < 0.3 + 0.4 * y, "gold", "basic"),
        }
    )
    parts = {"wait": pmmle.Exponential(), "calls": pmmle.Poisson(), "plan": Categorical()}
    classifier = Classifier(pmmle.Independent(parts)).fit(table, y)
    logs = [
        stats.expon.logpdf(table.wait, scale=own.wait.mean())
        + stats.poisson.logpmf(table.calls, own.calls.mean())
        + np.log(table.plan.map(own.plan.value_counts(normalize=True)))
        for _, own in table.groupby(y)
    ]
    assert_allclose(classifier.predict_proba(table.iloc[:, ::-1]), by_bayes_rule(logs, y))


@pytest.mark.parametrize(
    ("family", "X"),
    [
        (MvNormal(), with_gaps(IRIS)),
        (Normal(), with_gaps(IRIS)),
        (Mixture(Normal(), 2), IRIS[:, 2:3]),
        (Mixture(MvNormal(), 2, shared=["cov"]), IRIS),
    ],
    ids=["full with gaps", "independent with gaps", "mixture", "tied mixture"],
)
def test_each_class_is_its_own_fit(family, X):
    classifier = Classifier(family).fit(X, SPECIES)
    fits = [pmmle.fit(family, X[k == SPECIES]) for k in range(3)]
    assert_allclose(
        classifier.predict_proba(X), by_bayes_rule([f.logpdf(X) for f in fits], SPECIES), atol=1e-6
    )
    assert_allclose(classifier.fits_[1].se["mu"], fits[1].se["mu"], rtol=1e-5)
    assert_allclose(classifier.params_["mu"][2], fits[2].params["mu"], rtol=1e-6)


def test_a_missing_cell_is_integrated_out():
    X = IRIS.copy()
    X[:, 1] = np.nan
    for shared in [], ["cov"]:
        whole = Classifier(MvNormal(), shared=shared).fit(IRIS, SPECIES)
        without = Classifier(MvNormal(), shared=shared).fit(IRIS[:, [0, 2, 3]], SPECIES)
        assert_allclose(whole.predict_proba(X), without.predict_proba(X[:, [0, 2, 3]]), atol=1e-10)
        assert_allclose(whole.predict_proba([[np.nan] * 4]), [[1 / 3] * 3])


def test_shared_covariance_with_gaps_has_the_formula_of_a_monotone_pattern():
    """With only the second column missing, the fit is a regression of it on the first."""
    X = IRIS[:, :2].copy()
    X[::3, 1] = np.nan
    whole, first = ~np.isnan(X[:, 1]), X[:, 0]
    design = np.column_stack([np.eye(3)[SPECIES], first])
    (*intercepts, slope), [rss], *_ = np.linalg.lstsq(design[whole], X[whole, 1])
    means = np.array([first[k == SPECIES].mean() for k in range(3)])
    variance = np.mean((first - means[SPECIES]) ** 2)
    cov = variance * np.outer([1, slope], [1, slope]) + np.diag([0, rss / whole.sum()])

    classifier = Classifier(MvNormal(), shared=["cov"]).fit(X, SPECIES)
    assert_allclose(classifier.params_["mu"][:, 1], intercepts + slope * means, rtol=1e-7)
    assert_allclose(classifier.params_["cov"][0], cov, rtol=1e-7)
    assert_allclose(classifier.fits_[2].params["cov"], cov, rtol=1e-7)
    assert_allclose(classifier.fits_[2].se["mu"][0], np.sqrt(variance / 50), rtol=1e-4)


def test_a_shared_spread_is_estimated_from_all_rows():
    fit = Classifier(Normal(), shared=["sigma"]).fit(IRIS[:, :1], SPECIES).fits_[1]
    sigma = np.sqrt(np.mean([IRIS[k == SPECIES, 0].var() for k in range(3)]))
    assert_allclose(fit.summary()["se"], [sigma / np.sqrt(50), sigma / np.sqrt(300)])
    assert_allclose(np.diag(fit.cov()), fit.summary()["se"] ** 2, rtol=1e-5)
    half = sigma * np.sqrt(3 * np.expm1(stats.chi2.ppf(0.95, 1) / 150))
    assert_allclose(fit.confint("mu").iloc[0], 5.936 + np.array([-half, half]), rtol=1e-6)


def test_components_of_all_classes_can_share_a_spread():
    rng = np.random.default_rng(0)
    centre = rng.integers(4, size=400)
    x, y = rng.normal(20.0 * centre)[:, None], centre % 2
    classifier = Classifier(Mixture(Normal(), 2), shared=["sigma"]).fit(x, y)
    sigma = np.sqrt(sum(x[centre == c].var() * np.mean(centre == c) for c in range(4)))
    assert_allclose(classifier.params_["sigma"], sigma)
    assert classifier.score(x, y) == 1
    fit = classifier.fits_[0]
    w = fit.params["w"].item(0)
    assert_allclose(fit.se["w"], np.sqrt(w * (1 - w) / np.sum(y == 0)), rtol=1e-4)
    assert_allclose(fit.se["sigma"], sigma / np.sqrt(800), rtol=1e-4)


def test_a_loss_matrix_gives_the_decision_of_least_risk():
    names = np.array(["a", "b", "c"])[SPECIES]
    loss = np.array([[0, 1, 1], [1, 0, 1], [1, 50, 0]])
    classifier = Classifier(Normal(), loss=loss).fit(IRIS, names)
    risks = GaussianNB(var_smoothing=0).fit(IRIS, SPECIES).predict_proba(IRIS) @ loss
    assert_array_equal(classifier.predict(IRIS), classifier.classes_[risks.argmin(axis=1)])
    assert (risks.argmin(axis=1) != classifier.predict_proba(IRIS).argmax(axis=1)).any()

    shuffled = pd.DataFrame(loss, list("abc"), list("abc")).loc[list("cab"), list("bca")]
    labelled = Classifier(Normal(), loss=shuffled).fit(IRIS, names)
    assert_array_equal(labelled.predict(IRIS), classifier.predict(IRIS))
