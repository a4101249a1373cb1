import itertools
import tracemalloc

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from scipy import sparse, special, stats
from sklearn.datasets import load_iris
from sklearn.mixture import GaussianMixture
from threadpoolctl import threadpool_limits

import pmmle
from pmmle import (
    Bernoulli,
    Binomial,
    Categorical,
    FitWarning,
    InputError,
    Mixture,
    Multinomial,
    MvNormal,
    Normal,
)
from pmmle.mixtures.structures import bayes_in_place

SEEDS = range(8)
TWO_NORMALS = Mixture(Normal(), 2)


def quantiles(n):
    return stats.norm.ppf((np.arange(n) + 0.5) / n)


def clusters(n, width, count, apart=4.0, seed=0, p=None):
    rng = np.random.default_rng(seed)
    centres = rng.normal(size=(count, width)) * apart
    labels = rng.choice(count, n, p=p)
    return centres[labels] + rng.normal(size=(n, width)), labels


def latent_classes(n, levels, seed=0):
    rng = np.random.default_rng(seed)
    p = np.where(rng.random((n, 1)) < 0.4, 0.7, 0.3)
    return rng.binomial(np.array(levels) - 1, p)


def test_a_component_on_a_lone_point_is_unbounded_and_not_ranked():
    x = [*range(1, 10), 40]
    with pytest.warns(FitWarning, match="Unbounded(?s:.*)component 1, of about 1 rows"):
        two = pmmle.fit(TWO_NORMALS, x)
    assert (two.status["sigma"] == "unbounded").all()
    assert not two.converged
    assert np.isnan([two.aic, two.bic]).all()
    assert pmmle.compare({"two": two, "one": pmmle.fit(Normal(), x)}).index[0] == "one"


@pytest.mark.parametrize("seed", SEEDS)
def test_a_proper_maximum_is_preferred_to_a_collapse(seed):
    fit = pmmle.fit(TWO_NORMALS, [*quantiles(30), *quantiles(30) + 12, 30], random_seed=seed)
    assert fit.converged
    assert fit.params["sigma"].min() > 0.9


@pytest.mark.parametrize("seed", SEEDS)
def test_a_flat_ridge_is_followed_to_its_end(seed):
    fit = pmmle.fit(TWO_NORMALS, [*quantiles(160), *quantiles(40) + 2], random_seed=seed)
    assert fit.loglik == pytest.approx(-329.4435, abs=5e-5)
    assert_allclose(fit.params["w"], [0.820, 0.180], atol=5e-4)


@pytest.mark.parametrize("seed", SEEDS)
def test_components_have_one_order(seed):
    fit = pmmle.fit(TWO_NORMALS, [*range(4), *range(10, 16)], random_seed=seed)
    assert_allclose(fit.params["mu"], [12.5, 1.5], atol=1e-5)
    tied = pmmle.fit(TWO_NORMALS, [*range(20, 24), *range(4)], random_seed=seed)
    assert_allclose(tied.params["mu"], [1.5, 21.5])


@pytest.mark.parametrize("seed", SEEDS)
def test_the_best_of_several_peaks_is_found(seed):
    answers = np.eye(3).repeat(3, axis=1).repeat([12, 10, 8], axis=0)
    with pytest.warns(FitWarning, match="Boundary"):
        fit = pmmle.fit(Mixture(Bernoulli(), 2), answers, random_seed=seed)
    assert fit.loglik == pytest.approx(-94.382, abs=5e-4)
    assert fit.params["p"][1].values.tolist() == [1] * 3 + [0] * 6
    assert_allclose(fit.predict_proba([[1] * 9, [0] * 9]).sum(axis=1), 1)


def test_two_binary_items_cannot_identify_two_classes():
    with pytest.warns(FitWarning, match="Unidentified"):
        fit = pmmle.fit(Mixture(Bernoulli(), 2), latent_classes(300, [2, 2]))
    assert (fit.status["w"] == "unidentified").all()
    assert (fit.n_params, fit.converged) == (3, True)


@pytest.mark.filterwarnings("ignore:Boundary")
def test_items_with_different_levels_count_their_own_parameters():
    assert pmmle.fit(Mixture(Categorical(), 2), latent_classes(2000, [2, 3, 5])).n_params == 15


@pytest.mark.filterwarnings("ignore::pmmle.FitWarning")
def test_three_classes_of_four_binary_items_lose_a_dimension():
    # Goodman's (1974) example: 14 parameters, of which 13 can be learned.
    assert pmmle.fit(Mixture(Bernoulli(), 3), latent_classes(2000, [2] * 4)).n_params == 13


ROLLS = np.array([0, 1, 2, 3, 4, 5, 0, 1, 2, 0, 5, 5, 3, 0, 2, 1, 4, 0, 5, 2])


@pytest.mark.parametrize(
    ("mixture", "data", "n_params"),
    [
        (Mixture(Categorical(), 10), ROLLS, 5),
        (Mixture(Multinomial(), 10), np.eye(6)[ROLLS], 5),
        (Mixture(Bernoulli(), 2), ROLLS > 3, 1),
    ],
)
def test_single_rolls_are_unidentified(mixture, data, n_params):
    with pytest.warns(FitWarning, match="Unidentified"):
        fit = pmmle.fit(mixture, data)
    assert (fit.status["p"] == "unidentified").all()
    assert (fit.n_params, fit.converged) == (n_params, True)
    assert fit.loglik == pytest.approx(pmmle.fit(mixture.family, data).loglik, abs=1e-8)


@pytest.mark.parametrize("mixture", [Mixture(Normal(), 4), Mixture(Categorical(), 4)])
def test_more_components_than_distinct_rows_are_refused(mixture):
    with pytest.raises(InputError, match="4 components, but the data has only 3 distinct rows"):
        pmmle.fit(mixture, [[0, 1], [1, 1], [1, 0]] * 5)


def test_equal_starts_leave_the_saddle():
    heads, coins = [5, 9, 8, 4, 7, 1, 2, 9, 2], Mixture(Binomial(10), 2)
    fit = pmmle.fit(coins, heads, initvals={"p": [0.5, 0.5]}, starts=1)
    assert fit.loglik == pytest.approx(pmmle.fit(coins, heads).loglik)


@pytest.mark.parametrize("starts", [1, 2, 7, 30])
@pytest.mark.parametrize("count", [2, 6])
def test_starts_means_starts_in_all(starts, count):
    x, _ = clusters(600, 2, count, apart=10)
    initvals = {"mu": x[:count]} if starts == 7 else None
    fit = pmmle.fit(Mixture(MvNormal(), count), x, starts=starts, initvals=initvals)
    assert len(fit.starts) == starts
    assert fit.starts["loglik"].replace(np.inf, np.nan).max() == pytest.approx(fit.loglik)


@pytest.mark.parametrize(
    ("initvals", "message"),
    [
        ({"mean": [0, 1]}, "does not know 'mean'"),
        ({"mu": [0, 1, 2]}, r"shape \(2,\)"),
        ({"sigma": [1, 0]}, "positive"),
        ({"w": [0.5, 0.6]}, "sum to 1"),
    ],
)
def test_bad_initvals_are_refused(initvals, message):
    with pytest.raises(InputError, match=message):
        pmmle.fit(TWO_NORMALS, [0, 1, 2, 7, 8, 9], initvals=initvals)


def test_em_steps_are_the_lectures():
    rolls = np.random.default_rng(0).multinomial(5, [0.2, 0.3, 0.5], 30)
    w, p = np.array([0.3, 0.7]), np.array([[0.5, 0.3, 0.2], [0.1, 0.3, 0.6]])
    steps = pmmle.em_steps(Mixture(Multinomial(), 2), rolls, {"w": w, "p": p}, max_steps=5)
    for iteration, step in enumerate(steps):
        joint = w * np.array([stats.multinomial.pmf(rolls, 5, each) for each in p]).T
        r = joint / joint.sum(axis=1, keepdims=True)
        assert (step.iteration, step.loglik) == (
            iteration,
            pytest.approx(np.log(joint.sum(1)).sum()),
        )
        assert_allclose(step.params["p"], p, rtol=1e-12)
        assert_allclose(step.responsibilities, r, rtol=1e-12)
        w, p = r.mean(axis=0), r.T @ rolls / (5 * r.sum(axis=0))[:, None]
    assert iteration == 5


@pytest.mark.parametrize("form", ["full", "tied", "diag", "spherical"])
@pytest.mark.parametrize("width", [4, 25])
def test_the_peak_is_scikit_learns(form, width):
    x = load_iris().data if width == 4 else clusters(2500, width, 3, apart=0.7)[0]
    family = MvNormal(covariance=form.replace("tied", "full"))
    fit = pmmle.fit(Mixture(family, 3, shared=["cov"] * (form == "tied")), x, starts=12)
    options = {"reg_covar": 0, "tol": 1e-13, "max_iter": 5000, "random_state": 0}
    peer = GaussianMixture(3, covariance_type=form, n_init=2, **options).fit(x)
    assert fit.loglik >= peer.score(x) * len(x) - 1e-7
    if width > 4 or form != "diag":  # There, scikit-learn's start leads to a lower peak.
        assert_allclose(np.sort(fit.params["mu"], axis=0), np.sort(peer.means_, axis=0), atol=1e-5)
        assert fit.bic == pytest.approx(peer.bic(x))


@pytest.mark.parametrize("width", [2, 22])
def test_tight_clusters_far_apart_keep_their_digits(width):
    x, labels = clusters(400, width, 2, apart=1e9, p=[0.6, 0.4])
    fit = pmmle.fit(Mixture(MvNormal(), 2), x)
    each = [pmmle.fit(MvNormal(), x[labels == k]) for k in range(2)]
    assert_allclose(fit.params["cov"], [own.params["cov"] for own in each], atol=1e-9)
    sizes = np.bincount(labels)
    assert fit.loglik == pytest.approx(sum(f.loglik for f in each) + sizes @ np.log(sizes / 400))


def test_many_components_are_all_found():
    grid = 8.0 * np.array(list(itertools.product(range(5), repeat=2)))
    rng = np.random.default_rng(0)
    x = grid[rng.choice(25, 4000, p=rng.dirichlet(np.full(25, 5)))] + rng.normal(size=(4000, 2))
    fit = pmmle.fit(Mixture(MvNormal(covariance="spherical"), 25), x, starts=6)
    assert len({tuple(mu) for mu in np.round(fit.params["mu"].values / 8)}) == 25


@pytest.mark.parametrize("seed", range(3))
def test_a_component_too_rare_for_the_first_sample_is_found(seed):
    x, labels = clusters(60_000, 3, 3, apart=25, p=[0.6, 0.399, 0.001])
    fit = pmmle.fit(Mixture(MvNormal(), 3), x, random_seed=seed)
    assert (fit.predict(x) == labels).mean() > 0.9999


def test_the_number_of_threads_changes_nothing():
    x, _ = clusters(150_000, 3, 3, apart=6)
    fits = []
    for threads in 1, 3:
        with threadpool_limits(threads):
            fits.append(pmmle.fit(Mixture(MvNormal(), 3), x, starts=2))
    assert fits[0].params.equals(fits[1].params)


@pytest.mark.filterwarnings("ignore:Boundary")
@pytest.mark.parametrize("family", [Multinomial(), Bernoulli()])
def test_sparse_rows_give_the_dense_fit(family):
    rng = np.random.default_rng(0)
    x = rng.random((300, 30)) < rng.beta(0.4, 2, (2, 30))[rng.integers(2, size=300)]
    dense, thin = (pmmle.fit(Mixture(family, 2), rows) for rows in (x, sparse.coo_matrix(x)))
    assert_allclose(thin.params["p"], dense.params["p"], atol=1e-7)
    assert_allclose(thin.se["p"], dense.se["p"], rtol=1e-4)
    assert sparse.issparse(thin.simulate())


@pytest.mark.filterwarnings("ignore:Boundary")
@pytest.mark.parametrize(
    ("mixture", "data", "megabytes"),
    [
        (Mixture(Categorical(), 2), latent_classes(200, [5] * 20), 20),
        # Memberships of every row would take 48 MB.
        (Mixture(Normal(), 6), np.random.default_rng(0).normal(np.arange(10**6) % 6 * 9), 30),
    ],
)
def test_memory_follows_neither_the_patterns_nor_rows_times_components(mixture, data, megabytes):
    assert pmmle.fit(mixture, data[:200], starts=1).icl > 0  # Loads the kernels.
    tracemalloc.start()
    with threadpool_limits(2):
        assert pmmle.fit(mixture, data).icl > 0
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < megabytes * 1e6


def test_icl_and_entropy():
    x, _ = clusters(300, 1, 2, apart=10, seed=0)
    fit = pmmle.fit(TWO_NORMALS, x)
    doubt = special.entr(fit.predict_proba(x)).sum()
    table = pmmle.compare({"two": fit})
    assert table.loc["two", "icl"] == pytest.approx(fit.bic + 2 * doubt)
    assert table.loc["two", "entropy"] == pytest.approx(1 - doubt / (300 * np.log(2)))


def test_intervals_agree_and_bootstrap_labels_stay_aligned():
    # With equal weights, ordering by weight would swap half of the replicates.
    fit = pmmle.fit(TWO_NORMALS, [*quantiles(150), *quantiles(150) + 6])
    wald = fit.confint("mu", method="wald")
    assert_allclose(fit.confint("mu"), wald, atol=0.01)
    assert_allclose(fit.confint("mu", method="bootstrap", draws=100), wald, atol=0.07)


def test_the_number_of_components_is_tested_by_the_bootstrap():
    p_values = []
    for x in quantiles(60), [*quantiles(30), *quantiles(30) + 5]:
        one, two = Normal(), Mixture(Normal(), 2, shared=["sigma"])
        p_values.append(pmmle.lr_test(pmmle.fit(one, x), pmmle.fit(two, x), draws=39).p_value)
    assert p_values[0] > 0.3
    assert p_values[1] == 1 / 40


@given(st.lists(st.floats(-700, 700), min_size=2, max_size=9), st.floats(-1e6, 1e6))
def test_the_vectorised_softmax_is_accurate_to_rounding(logs, shift):
    logs = np.array(logs) / 2 + shift
    shares = logs[:, None].repeat(21, axis=1)
    totals = bayes_in_place(shares, np.zeros(len(logs)), np.ones(21))
    assert_allclose(totals, special.logsumexp(logs), rtol=1e-15, atol=1e-15)
    assert_allclose(shares.T, np.tile(special.softmax(logs), (21, 1)), rtol=2e-15)


@pytest.mark.parametrize("shared", [[], ["sigma"]])
def test_a_large_mixture_with_certain_labels_has_the_errors_of_its_parts(shared):
    x, labels = clusters(300, 1500, 2, apart=1, p=[0.6, 0.4])
    fit, sizes = pmmle.fit(Mixture(Normal(), 2, shared=shared), x, starts=2), np.bincount(labels)
    sigma = fit.params["sigma"].values
    assert_allclose(fit.se["mu"], sigma / np.sqrt(sizes)[:, None])
    assert_allclose(fit.se["sigma"], sigma / np.sqrt(2 * (300 if shared else sizes[:, None])))
    assert fit.converged


def test_a_large_mixture_with_uncertain_labels_says_why_it_has_no_errors():
    rng = np.random.default_rng(0)
    topics = rng.dirichlet(np.full(2500, 0.3), 2)
    words = sparse.csr_array(rng.multinomial(6, topics[rng.integers(2, size=3000)]))
    with pytest.warns(FitWarning, match="No standard errors"):
        fit = pmmle.fit(Mixture(Multinomial(), 2), words, initvals={"p": topics}, starts=1)
    assert fit.converged
    assert fit.se["p"].isnull().all()
    assert ((fit.status["p"] == "boundary") == (fit.params["p"] == 0)).all()


@pytest.mark.filterwarnings("ignore::pmmle.FitWarning")
@pytest.mark.parametrize("seed", range(4))
def test_spikes_on_a_few_rows_do_not_win_on_bic(seed):
    x = np.random.default_rng(seed).normal(size=(60, 3))
    fits = {k: pmmle.fit(Mixture(MvNormal(), k), x) for k in (1, 2, 3)}
    assert pmmle.compare(fits).index[0] == 1


def test_a_small_tight_group_far_from_the_rest_is_kept_with_a_warning():
    with pytest.warns(FitWarning, match="Component 1 rests on about 3 rows"):
        fit = pmmle.fit(TWO_NORMALS, [*quantiles(50), 20, 20.001, 20.002])
    assert_allclose(fit.params["mu"], [0, 20.001], atol=1e-9)


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize(
    ("mixture", "data"),
    [
        (Mixture(pmmle.Exponential(), 2), np.linspace(1, 2, 200)),
        (Mixture(Normal(sigma=2), 3), quantiles(200)),
        (Mixture(Binomial(10), 3), [4, 5, 6] * 50),
        (Mixture(pmmle.Poisson(), 2), [2, 3, 4] * 20),
    ],
)
def test_a_spare_component_is_unidentified(mixture, data, seed):
    with pytest.warns(FitWarning, match="Unidentified"):
        fit = pmmle.fit(mixture, data, random_seed=seed)
    assert (fit.status["w"] == "unidentified").all()
    assert fit.converged
    assert fit.loglik == pytest.approx(pmmle.fit(mixture.family, data).loglik, abs=1e-6)
    assert np.isfinite(fit.bic)


@pytest.mark.parametrize("seed", range(4))
def test_a_column_that_one_component_never_has_spoils_no_other_estimate(seed):
    x = np.random.default_rng(seed).normal(size=(200, 2))
    x[120:] += [30, np.nan]
    with pytest.warns(FitWarning, match="Unidentified"):
        fit = pmmle.fit(Mixture(MvNormal(), 2), x)
    assert fit.converged
    assert fit.status["mu"].values.tolist() == [["ok", "ok"], ["ok", "unidentified"]]
    assert_allclose(fit.se["w"], np.sqrt(0.6 * 0.4 / 200))


def test_a_collapse_blames_only_its_own_column():
    x = np.column_stack([clusters(50, 2, 2)[0], np.ones(50)])
    with pytest.warns(FitWarning, match="the columns 2 are constant"):
        pmmle.fit(Mixture(MvNormal(), 2), x)
