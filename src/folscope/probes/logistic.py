"""Logistic regression with balanced classes, fitted on some tokens and scored on the others."""

from typing import Any, NamedTuple

import numpy as np

_SMALLEST_VARIANCE = 1e-9  # of the largest. Below it, float32 activations hold only rounding
_MOST_ITERATIONS = 1000


class Score(NamedTuple):
    """Balanced accuracy, which is the mean of the classes' recalls. Its standard error is clustered by form."""

    value: float
    stderr: float


def whitened(features: np.ndarray, is_fitted: np.ndarray) -> np.ndarray:
    """So that a feature counts however small it is, as those of an untrained model are."""
    centred = features - features[is_fitted].mean(0, dtype=float)  # [token, feature]
    variances, axes = np.linalg.eigh(centred[is_fitted].T @ centred[is_fitted] / is_fitted.sum())
    kept = variances > _SMALLEST_VARIANCE * variances.max()
    return np.asarray(centred @ (axes[:, kept] / np.sqrt(variances[kept])))


def held_out_score(features: Any, classes: np.ndarray, is_fitted: np.ndarray, forms: np.ndarray) -> Score:
    """`features` is [token, feature], dense or sparse. `classes` and `forms` are numbered from 0."""
    from sklearn.linear_model import LogisticRegression  # slow to import, and most runs fit no probe

    classifier = LogisticRegression(class_weight="balanced", max_iter=_MOST_ITERATIONS)
    predicted = classifier.fit(features[is_fitted], classes[is_fitted]).predict(features[~is_fitted])
    classes, forms = classes[~is_fitted], forms[~is_fitted]
    is_right, shares = predicted == classes, _balancing(classes)
    recalls = np.bincount(classes, is_right) / np.bincount(classes).clip(1)
    by_form = np.bincount(forms, shares * (is_right - recalls[classes]))
    return Score(float(shares @ is_right), float(np.linalg.norm(by_form)))


def _balancing(classes: np.ndarray) -> np.ndarray:
    """Each token's weight. They sum to 1, and each class has an equal part."""
    counts = np.bincount(classes)
    return np.asarray(1 / (counts[classes] * np.count_nonzero(counts)))
