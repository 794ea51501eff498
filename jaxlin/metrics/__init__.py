"""Measures of a prediction, each called as `metric(y_true, prediction, weights=None)`.

Concrete input is checked and measured by NumPy in float64, with no compilation. Traced input is
measured by JAX, and bad values give NaN. So do the predictions of an invalid fit, either way.
Weight k is k copies of a row, and weight 0 is no row, whatever it holds.

Classification metrics take `classes=`, the labels in order, for when one may be absent, and
`n_classes=`. Traced labels are `0..K-1`, or -1/+1 or bool for two classes, where K is `n_classes`,
else the scores' width, else 2.
"""

from jaxlin.metrics.classification import (
    accuracy,
    balanced_accuracy,
    confusion_matrix,
    f1,
    log_loss,
    precision,
    recall,
)
from jaxlin.metrics.deviance import (
    binomial_deviance,
    gamma_deviance,
    pinball,
    poisson_deviance,
    tweedie_deviance,
)
from jaxlin.metrics.marking import Metric, metric
from jaxlin.metrics.ranking import auc, average_precision, precision_recall_curve, roc_curve
from jaxlin.metrics.regression import mae, mse, r2

__all__ = [
    "Metric",
    "accuracy",
    "auc",
    "average_precision",
    "balanced_accuracy",
    "binomial_deviance",
    "confusion_matrix",
    "f1",
    "gamma_deviance",
    "log_loss",
    "mae",
    "metric",
    "mse",
    "pinball",
    "poisson_deviance",
    "precision",
    "precision_recall_curve",
    "r2",
    "recall",
    "roc_curve",
    "tweedie_deviance",
]
