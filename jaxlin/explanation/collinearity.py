"""Variance inflation factors."""

from typing import Any

import jax
import numpy as np

from jaxlin._jax.devices import follows_data
from jaxlin._jax.float64 import x64
from jaxlin._jax.programs import program
from jaxlin.data.dataset import Data
from jaxlin.explanation.inference import MOST_COEFFICIENTS, PseudoInverse
from jaxlin.host import inputs
from jaxlin.linalg.design import Design
from jaxlin.models.pca import pca
from jaxlin.reading.columns import feature_names
from jaxlin.reading.dtypes import typed_data
from jaxlin.tables import Table

HIGH_INFLATION = 10


@program
def _gram(data: Data) -> jax.Array:
    return Design.of(data.cleaned(), True).gram(data.counts)


@follows_data
def vif(X: Any, *, weights: Any = None) -> Table:
    """Variance inflation factors: `1 / (1 - R**2)` of each column regressed on the others.

    Args:
        X: the features, (rows, features), in any form that `fit` takes.
        weights: row weights. Weight k is k copies of the row, and weight 0 is no row.

    Returns:
        A table, whose `["vif"]` is the array. A column that the others and a constant determine has
        infinity.

    Example:
        >>> jl.vif([[0, 0], [1, 2], [2, 1]])["vif"].round(2)
        array([1.33, 1.33])
    """
    given = inputs.read(pca(), X, None, weights, None)
    given.require_finite_features()
    if (columns := given.data.X.shape[1]) > MOST_COEFFICIENTS:
        raise ValueError(f"{columns} columns are past vif's limit of {MOST_COEFFICIENTS}")
    with x64():
        gram = np.asarray(_gram(typed_data(given.data, np.dtype(np.float64), False)))
    scatter = gram[:-1, :-1] - np.outer(gram[-1, :-1], gram[-1, :-1]) / gram[-1, -1]
    inverse = PseudoInverse.of(scatter)
    values = np.where(
        inverse.determines(np.eye(columns)), np.diag(inverse.matrix) * np.diag(scatter), np.inf
    )
    marks = np.where(values > HIGH_INFLATION, "*", "").tolist()
    notes = [f"* over {HIGH_INFLATION}"] * any(marks)
    names = feature_names(given.columns.names, columns)
    return Table("Variance inflation factors", names, {"vif": values, "high": marks}, notes)
