import os
import re
import shutil
from pathlib import Path

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import pymc as pm
import pytest
from playwright.sync_api import sync_playwright
from scipy import sparse

import pmmle

# Sampling compiles each model, which takes seconds.
pytestmark = pytest.mark.slow

MARKUP = "<b>$x^$</b><script>document.title='run'</script>"
rng = np.random.default_rng(0)


@pytest.fixture(scope="module")
def comparison():
    table = pd.DataFrame({MARKUP: rng.normal(size=40), "kind": rng.choice([MARKUP, "$a$"], 40)})
    family = pmmle.Independent({MARKUP: pmmle.Normal(), "kind": pmmle.Categorical()})
    return pmmle.compare_bayes(pmmle.fit(family, table), draws=200)


def written(comparison, folder):
    comparison.report(folder / "report.html")
    return (folder / "report.html").read_text(encoding="utf-8")


def test_the_report_opens_with_no_network_and_labels_stay_text(comparison, tmp_path):
    written(comparison, tmp_path)
    with sync_playwright() as playwright:
        program = shutil.which("chromium") or playwright.chromium.executable_path
        if not Path(program).exists():
            (pytest.fail if os.environ.get("REQUIRE_CHROMIUM") else pytest.skip)(
                "needs Chromium, for example from `playwright install chromium`"
            )
        browser = playwright.chromium.launch(executable_path=program)
        for scheme, ink in ("light", "rgb(0, 0, 0)"), ("dark", "rgb(255, 255, 255)"):
            page = browser.new_context(offline=True, color_scheme=scheme).new_page()
            requests = []
            page.on("request", lambda request, seen=requests: seen.append(request.url))
            page.goto((tmp_path / "report.html").as_uri())
            assert [url for url in requests if not url.startswith("data:")] == [page.url]
            assert page.evaluate("getComputedStyle(document.querySelector('td')).color") == ink
            assert page.evaluate("document.documentElement.scrollWidth <= innerWidth")
        widths = page.evaluate("[...document.images].map(image => image.naturalWidth)")
        assert len(widths) == 5
        assert min(widths) > 300
        assert page.locator("p").first.inner_text().startswith("ML and Bayes agree")
        assert page.locator("b, script").count() == 0
        assert any(MARKUP in cell for cell in page.locator("td").all_inner_texts())
        for words in "Posterior predictive check", "LOO (Bayes)", "AIC (ML)", "divergences":
            assert words in page.inner_text("body")
        browser.close()


def test_the_notebook_display_escapes_labels(comparison):
    assert "<b>" not in comparison._repr_html_()
    assert MARKUP in repr(comparison)


def test_the_plot_lays_the_profile_and_the_estimate_over_the_posterior():
    comparison = pmmle.compare_bayes(pmmle.fit(pmmle.Normal(sigma=1), [9, 10, 11]), prior="flat")
    (ax,) = comparison.plot("mu").axes
    (profile,) = (line for line in ax.lines if line.get_linestyle() == "--")
    x, y = map(np.asarray, profile.get_data())
    np.testing.assert_allclose(y / y.max(), np.exp(-1.5 * (x - 10) ** 2), atol=0.02)
    assert [line.get_xydata()[0, 0] for line in ax.lines if line.get_marker() == "D"] == [10]
    plt.close("all")


def test_a_failed_write_leaves_the_old_report_whole(comparison, tmp_path, monkeypatch):
    (tmp_path / "report.html").write_text("old")

    def full_disk(descriptor):
        raise OSError("No space left on device")

    monkeypatch.setattr("pmmle.bayes.analysis.Analysis.full", lambda _: [])
    monkeypatch.setattr("os.fsync", full_disk)
    with pytest.raises(OSError, match="No space"):
        comparison.report(tmp_path / "report.html")
    assert [path.read_text() for path in tmp_path.iterdir()] == ["old"]


def test_640_parameters_stay_readable(fit_quietly, tmp_path):
    pixels = sparse.csr_array(rng.random((100, 640)) < np.linspace(0, 0.5, 640))
    comparison = pmmle.compare_bayes(fit_quietly(pmmle.Bernoulli(), pixels), draws=100, chains=2)
    page = written(comparison, tmp_path)
    assert len(re.findall(r">p\[\d+\]</td>", page)) == 640
    assert 'class="table long"' in page
    assert page.count("<img") == 5
    assert len(page) < 1_000_000
    assert len(repr(comparison).splitlines()) < 40
    assert not plt.get_fignums()


def test_a_mixture_shows_its_path_and_memberships(sample, tmp_path):
    fit = pmmle.fit(pmmle.Mixture(pmmle.Poisson(), 2), [0, 1, 2, 1, 0, 30, 28, 35])
    page = written(sample(fit, draws=50, tune=50, chains=1), tmp_path)
    assert "the path of the best start" in page
    assert "100% of the rows belong to one component" in page
    assert "Divergences:" in page


def test_a_likelihood_without_rows_says_what_it_lacks(sample, tmp_path):
    with pm.Model() as model:
        pm.Potential("evidence", -((pm.Normal("mu", 0, 10) - 3) ** 2))
    comparison = sample(pmmle.fit(model), draws=100)
    page = written(comparison, tmp_path)
    assert "There is no LOO" in page
    assert "There is none." in page
    with pytest.raises(pmmle.InputError, match="potential evidence"):
        _ = comparison.loo
