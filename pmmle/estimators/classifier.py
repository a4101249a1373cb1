"""The scikit-learn estimator. It checks the input and hands the work on."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Mapping, Sequence
from contextlib import suppress
from functools import partial
from typing import TYPE_CHECKING, Any, Self

import numpy as np
from sklearn.base import BaseEstimator, ClassifierMixin
from sklearn.metrics import accuracy_score
from sklearn.utils.validation import check_is_fitted

from pmmle.core.arguments import DEFAULT_SEED
from pmmle.core.arrays import Array
from pmmle.core.errors import InputError, listing
from pmmle.core.labels import spelled_as
from pmmle.data import Block, Data, Rows, Support, read_new
from pmmle.estimators.class_fits import ClassFits
from pmmle.estimators.decider import Decider
from pmmle.estimators.iterating import iterated
from pmmle.estimators.labels import encode_labels
from pmmle.estimators.reading import check_table, check_width, paired, read_batch
from pmmle.estimators.rule import Rule
from pmmle.estimators.settings import Settings
from pmmle.estimators.training import Training, extended, summarised
from pmmle.families.densities.family import Family
from pmmle.result import Fit

if TYPE_CHECKING:
    import xarray as xr
    from matplotlib.figure import Figure


class Classifier(ClassifierMixin, BaseEstimator):  # type: ignore[misc]
    """Fit one family to each class, and classify by Bayes' rule.

    Missing cells are integrated out, in training and in prediction. A continuous column that is
    constant over all training rows is ignored. A row that is impossible in every class gets the
    limit of its probabilities as `smoothing` goes to 0.

    Parameters
    ----------
    family : family
        The density within a class. ``MvNormal()`` gives quadratic discriminant analysis;
        ``Normal()``, ``Bernoulli()``, ``Categorical()`` and ``Multinomial()`` give naive Bayes.
    shared : list of str
        Parameters that are equal in all classes. ``["cov"]`` gives linear discriminant analysis.
    class_prior : sequence or dict by label, optional
        The probability of each class. By default it is estimated.
    loss : matrix, optional
        ``loss[i][j]`` is the cost of predicting class j when the truth is class i. `predict` then
        gives the class of least expected cost.
    smoothing : float
        For discrete families, a count added to each outcome. A class's covariance S becomes
        ``(S + smoothing D) / (1 + smoothing)``, where the diagonal D holds each column's variance
        within all the classes.
    method : {"ml", "bayes"}
        Plug in the maximum-likelihood estimates, or average over the conjugate posterior.
    prior : "flat" or dict, optional
        For ``method="bayes"``, hyperparameters in place of the default, as in `pmmle.to_pymc`.
    unknown : {"error", "missing"}
        What to do at prediction with a level that training never saw.
    starts, random_seed : int, optional
        For a `Mixture` in each class, as in `pmmle.fit`.

    Attributes
    ----------
    classes_ : array
        The sorted labels, which is the order of every result by class.
    class_count_, class_prior_ : array
        The weight of each class's rows, and its probability.
    fits_ : mapping
        From each label to that class's maximum-likelihood `Fit`, with no smoothing or prior.

    Examples
    --------
    >>> import pmmle
    >>> pixels, letter = [[1, 0], [1, 1], [0, 1], [0, 1]], ["A", "A", "B", "B"]
    >>> classifier = pmmle.Classifier(pmmle.Bernoulli()).fit(pixels, letter)
    >>> classifier.predict([[1, 0], [0, 1]]).tolist()
    ['A', 'B']
    """

    def __init__(
        self,
        family: Family,
        *,
        shared: Sequence[str] = (),
        class_prior: Any = None,
        loss: Any = None,
        smoothing: float = 0.0,
        method: str = "ml",
        prior: str | Mapping[str, Any] | None = None,
        unknown: str = "error",
        starts: int | None = None,
        random_seed: int | None = DEFAULT_SEED,
    ) -> None:
        self.family = family
        self.shared = shared
        self.class_prior = class_prior
        self.loss = loss
        self.smoothing = smoothing
        self.method = method
        self.prior = prior
        self.unknown = unknown
        self.starts = starts
        self.random_seed = random_seed

    def fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        """Fit each class.

        Parameters
        ----------
        X : array, table or sparse matrix, in memory or in Dask
        y : labels
        sample_weight : array or column name, optional
            Frequencies: a weight of 3 equals three rows. Both are paired with X by position, but
            follow the index of a Dask data frame whose rows Dask has sorted.

        Raises
        ------
        InputError
            If the input cannot be used, or a class has no density. Nothing is then changed.
        """
        X, (classes, codes) = check_table(X), encode_labels(y)
        settings = self._settings(classes)
        batch = read_batch(settings.family, X, *paired(X, y, codes, sample_weight), len(classes))
        training = summarised(settings, classes, batch)
        assert batch.data is not None
        rule = Rule(iterated(training, batch.data) if training.needs_em else training)
        _ = rule.decider
        return self._adopt(rule)

    def partial_fit(self, X: Any, y: Any, classes: Any = None, sample_weight: Any = None) -> Self:
        """Add a batch of rows. The result equals `fit` on all the batches so far.

        The first call lists all `classes`, unless its batch holds them all. What takes EM is
        refused: mixtures, families without sufficient statistics, and missing cells under a full
        covariance. A class with no density yet is reported when the classifier predicts.
        """
        old = self._rule.training if hasattr(self, "_rule") else None
        if old is not None and classes is not None:
            first = old.classes.tolist()
            if set(spelled_as(encode_labels(classes)[0].tolist(), first)) != set(first):
                raise InputError(f"classes must stay {listing(first)}, as in the first call.")
        X = check_table(X)
        classes, codes = encode_labels(y, classes if old is None else old.classes)
        settings = self._settings(classes)
        if old is not None and settings.family != old.settings.family:
            raise InputError("The family has changed since the last batch. Start again with fit.")
        reader = settings.family if old is None else old.schema
        batch = read_batch(reader, X, *paired(X, y, codes, sample_weight), len(classes))
        return self._adopt(Rule(extended(old, settings, classes, batch)))

    def predict(self, X: Any) -> Any:
        """Return each row's most probable class, or under a `loss` the one of least risk."""
        return self._apply(self._choice(), X)

    def predict_proba(self, X: Any) -> Any:
        """Return each row's probability of each class. Dask rows give a Dask array."""
        return self._apply(Decider.probabilities, X)

    def predict_log_proba(self, X: Any) -> Any:
        """Return the logarithms of `predict_proba`, which stay exact where it underflows."""
        return self._apply(Decider.log_probabilities, X)

    def score(self, X: Any, y: Any, sample_weight: Any = None) -> float:
        """Return the share of the rows whose class `predict` gets right.

        The arguments are paired with the rows as in `fit`. Dask rows are scored where they live.
        """
        rule, X, (truths, codes) = self._fitted(), check_table(X), encode_labels(y)
        if truths.dtype.kind in "OU":
            truths = np.array(spelled_as(truths.tolist(), self.classes_.tolist()))
        data = self._read(X, *paired(X, y, codes, sample_weight))
        if not data.n_obs:
            raise InputError("There are no rows to score: none has a positive weight.")
        choose = partial(self._choice(), rule.decider)
        predict = partial(Rows.map, job=choose, **self._block_size())
        return data.each(partial(_hits, predict, truths)) / data.n_obs

    @property
    def class_prior_(self) -> Array:
        return self._fitted().class_prior.copy()

    @property
    def params_(self) -> xr.Dataset:
        """The parameters by class: the smoothed estimates, or the posterior means.

        Columns that are ignored, being constant, hold NaN.
        """
        return self._fitted().dataset()

    @property
    def prior_(self) -> dict[str, dict[str, Any]]:
        """The hyperparameters that ``method="bayes"`` used, in the form that `prior` takes."""
        rule = self._fitted()
        if rule.training.settings.method != "bayes":
            raise AttributeError("prior_ needs method='bayes'.")
        return rule.prior.as_choice()

    def plot_regions(
        self,
        X: Any = None,
        y: Any = None,
        *,
        columns: Sequence[Hashable] | None = None,
        ax: Any = None,
    ) -> Figure:
        """Draw the decision regions of two continuous columns, with the fitted ellipses.

        Each component is outlined at a twentieth of its height: for a normal, around 95% of it.

        Parameters
        ----------
        X, y : optional
            Rows to draw on top, and their labels.
        columns : pair of names, optional
            By default the first two. The others are integrated out.
        ax : matplotlib Axes, optional
        """
        from pmmle.estimators.plots import plot_regions

        return plot_regions(self._fitted(), X, y, columns, ax)

    def plot_images(self, shape: tuple[int, int] | None = None) -> Figure:
        """Draw each class's pixel probabilities, or means, as an image: by default a square one."""
        from pmmle.estimators.plots import plot_images

        return plot_images(self.params_, shape)

    def __sklearn_is_fitted__(self) -> bool:
        return hasattr(self, "_rule")

    def __sklearn_tags__(self) -> Any:
        tags, family = super().__sklearn_tags__(), getattr(self.family, "family", self.family)
        support = Support(low=0)
        with suppress(
            AttributeError, TypeError, InputError
        ):  # Tags are asked for before anything is checked.
            support = family.support(range(2))
        tags.input_tags.sparse = True
        tags.input_tags.allow_nan = support.gaps is None
        tags.input_tags.positive_only = support.low >= 0
        # Text is read as labels, or as the numbers that it spells.
        tags.input_tags.string = True
        tags.input_tags.categorical = support.labels
        return tags

    def _settings(self, classes: Array) -> Settings:
        return Settings.of(
            {name: getattr(self, name) for name in Settings.__annotations__}, classes
        )

    def _adopt(self, rule: Rule) -> Self:
        training = rule.training
        self._rule, source = rule, training.schema.source
        self.classes_, self.class_count_ = training.classes.copy(), training.label_counts.copy()
        self.fits_: Mapping[Any, Fit] = ClassFits(training)
        self.n_features_in_ = len(source)
        self.__dict__.pop("feature_names_in_", None)
        if training.schema.named and all(isinstance(name, str) for name in source):
            self.feature_names_in_ = np.array(source, dtype=object)
        return self

    def _fitted(self) -> Rule:
        check_is_fitted(self)
        return self._rule

    def _choice(self) -> Callable[[Decider, Block], Array]:
        training = self._fitted().training
        return partial(Decider.choose, loss=training.settings.loss, labels=training.classes)

    def _read(self, X: Any, weights: Any = None, codes: Any = None) -> Data:
        training: Training = self._fitted().training
        check_width(X, training.schema)
        strict = training.settings.unknown == "error"
        return read_new(training.schema, X, weights, codes, strict=strict)

    def _block_size(self) -> dict[str, Any]:
        training = self._fitted().training
        return {"width": training.weights.size, "least": training.density.least_rows // 8}

    def _apply(self, job: Callable[[Decider, Block], Array], X: Any) -> Any:
        job_of_block = partial(job, self._fitted().decider)
        return self._read(check_table(X)).map(job_of_block, **self._block_size())


def _hits(predict: Callable[[Rows], Array], truths: Array, rows: Rows) -> float:
    """Return the weight of the rows whose prediction is the truth."""
    if not rows.n_obs:
        return 0.0
    truth, predicted = truths[rows.groups], predict(rows)
    return float(accuracy_score(truth, predicted, normalize=False, sample_weight=rows.weights))
