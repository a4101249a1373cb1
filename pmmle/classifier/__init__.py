"""One family for each class, then Bayes' rule, as a scikit-learn estimator."""

from pmmle.classifier.estimator import Classifier

__all__ = ["Classifier"]
