"""Any metric, ours or a user's, as cross-validation calls it."""

import inspect
from collections.abc import Callable
from functools import partial
from typing import Any, Self

import numpy as np

import jaxlin.metrics
from jaxlin._base.functions import interface, is_users
from jaxlin._base.pytree import Module, part, static

_LOSS_ENDINGS = ("_error", "_loss", "_deviance")
_NEEDS_BY_ARGUMENT = {"y_score": "score", "pred_decision": "score", "y_proba": "probability"}


class Measure(Module):
    function: Callable[..., Any] = part()
    keywords: tuple[tuple[str, Any], ...] = static()
    """Of a `functools.partial` of one of ours."""
    name: str = static()
    needs: str = static()
    greater_is_better: bool = static()

    @classmethod
    def of(cls, metric: Any) -> Self:
        """One that is not marked is read by scikit-learn's conventions for names."""
        given: Any = getattr(jaxlin.metrics, metric, metric) if isinstance(metric, str) else metric
        plain = given.func if isinstance(given, partial) else given
        if not callable(plain) or not (is_users(plain) or hasattr(plain, "needs")):
            raise TypeError(
                f"a metric is a function that gives one number, such as metrics.f1; got {metric!r}"
            )
        name, takes = getattr(plain, "__name__", "metric"), inspect.signature(plain).parameters
        guess = next((_NEEDS_BY_ARGUMENT[key] for key in takes if key in _NEEDS_BY_ARGUMENT), None)
        needs = getattr(
            plain, "needs", guess or ("probability" if name == "log_loss" else "prediction")
        )
        greater = getattr(plain, "greater_is_better", not name.endswith(_LOSS_ENDINGS))
        if is_users(plain):
            return cls(given, (), name, needs, greater)
        keywords = {k: v for k, v in getattr(given, "keywords", {}).items() if k != "classes"}
        return cls(plain, tuple(keywords.items()), name, needs, greater)

    @property
    def is_ours(self) -> bool:
        return not is_users(self.function)

    def for_classes(self, classes: np.ndarray | None) -> Self:
        """For class indices in place of these labels."""
        keywords = dict(self.keywords)
        if classes is None or keywords.get("positive") is None:
            return self
        if keywords["positive"] not in (labels := classes.tolist()):
            raise ValueError(f"positive is {keywords['positive']!r}, but the classes are {labels}")
        keywords["positive"] = labels.index(keywords["positive"])
        return self.replace(keywords=tuple(keywords.items()))

    def __call__(self, y: Any, output: Any, weights: Any, n_classes: int | None) -> Any:
        function, keywords, own = self.function, dict(self.keywords), interface(self.function)
        takes = own.parameters
        if n_classes and "n_classes" in takes:
            keywords["n_classes"] = n_classes
        if self.needs == "score" and output.ndim == 1 and keywords.get("positive", 1) < 1:
            output = -output
        if weights is not None:
            name = "sample_weight" if "sample_weight" in takes else "weights"
            if not own.takes(name):
                raise TypeError(
                    f"the metric {self.name} must take weights=, since rows have weights here"
                )
            keywords[name] = weights
        return function(y, output, **keywords)

    def __repr__(self) -> str:
        return self.name
