"""Any metric, ours or a user's, as cross-validation calls it."""

import dataclasses
import inspect
from collections.abc import Callable, Mapping
from functools import partial
from typing import Any, Self

import numpy as np

import jaxlin.metrics
from jaxlin._jax.functions import interface, is_users, signature
from jaxlin._jax.module import Module, part, static

_LOSS_ENDINGS = ("_error", "_loss", "_deviance")
_NEEDS_BY_ARGUMENT = {"y_score": "score", "pred_decision": "score", "y_proba": "probability"}
_POSITIVE, _LABELS = ("positive", "pos_label"), "labels"


def _needs(plain: Any, defaults: dict[str, Any]) -> str:
    if getattr(plain, "__name__", "") == "log_loss" or defaults.get("multi_class") in (
        "ovr",
        "ovo",
    ):
        return "probability"
    return next(
        (_NEEDS_BY_ARGUMENT[key] for key in defaults if key in _NEEDS_BY_ARGUMENT), "prediction"
    )


class Measure(Module):
    function: Callable[..., Any] = part()
    keywords: tuple[tuple[str, Any], ...] = static()
    """The options of one of ours, or those of a user's that name labels."""
    name: str = static()
    needs: str = static()
    greater_is_better: bool = static()
    flipped: bool = static(default=False)
    """Whether its positive class is the first of two, which has the negated score."""
    numbers: dict[str, Any] = dataclasses.field(default_factory=dict)
    """Further options, which may be traced."""

    @classmethod
    def of(cls, metric: Any) -> Self:
        """One that is not marked is read by scikit-learn's conventions for names."""
        given: Any = getattr(jaxlin.metrics, metric, metric) if isinstance(metric, str) else metric
        plain = given.func if isinstance(given, partial) else given
        is_scorer = hasattr(plain, "_score_func")
        if not callable(plain) or is_scorer or not (is_users(plain) or hasattr(plain, "needs")):
            raise TypeError(
                "a metric is a function of (y_true, prediction) that gives one number, such as "
                f"metrics.f1; got {metric!r}"
            )
        name = getattr(plain, "__name__", "metric")
        defaults = {key: each.default for key, each in signature(given).parameters.items()}
        options = getattr(given, "keywords", {})
        needs = getattr(plain, "needs", _needs(plain, defaults))
        greater = getattr(plain, "greater_is_better", not name.endswith(_LOSS_ENDINGS))
        if not is_users(plain):
            keywords = {key: value for key, value in options.items() if key != "classes"}
            numbers = {key: keywords.pop(key) for key in keywords.keys() & {"power", "q"}}
            return cls(plain, tuple(keywords.items()), name, needs, greater, numbers=numbers)
        keywords = {
            key: tuple(np.asarray(value).tolist()) if key == _LABELS else value
            for key, value in (defaults | options).items()
            if key in (*_POSITIVE, _LABELS) and value is not None
            if value is not inspect.Parameter.empty and (key != _LABELS or np.ndim(value) == 1)
        }
        return cls(given, tuple(keywords.items()), name, needs, greater)

    @property
    def is_ours(self) -> bool:
        return not is_users(self.function)

    def takes(self, extra: str) -> bool:
        return (not self.is_ours or extra == "trials") and extra in interface(
            self.function
        ).parameters

    def for_classes(self, classes: np.ndarray | None, as_indices: bool = True) -> Self:
        """For these labels, or for class indices in their place."""
        labels = [0, 1] if classes is None else classes.tolist()
        keywords, flipped = dict(self.keywords), False
        for key in (key for key in _POSITIVE if keywords.get(key) is not None):
            flipped = (
                keywords[key] in (labels[0], -1) if classes is None else keywords[key] == labels[0]
            )
            if classes is None or not as_indices:
                continue
            if keywords[key] in labels:
                keywords[key] = labels.index(keywords[key])
            elif key == "positive" or keywords[key] != 1:
                raise ValueError(f"{key} is {keywords[key]!r}, but the classes are {labels}")
        if _LABELS in keywords and classes is not None and as_indices:
            keywords[_LABELS] = tuple(labels.index(v) for v in keywords[_LABELS] if v in labels)
        return self.replace(keywords=tuple(keywords.items()), flipped=flipped)

    def __call__(
        self, y: Any, output: Any, weights: Any, n_classes: int | None, extras: Mapping[str, Any]
    ) -> Any:
        keywords, own = dict(self.keywords) | self.numbers, interface(self.function)
        keywords |= {name: values for name, values in extras.items() if self.takes(name)}
        if n_classes and "n_classes" in own.parameters:
            keywords["n_classes"] = n_classes
        if self.needs == "score":
            if output.shape[1:] == (2,) and y.ndim == 1 and not self.is_ours:
                output = output[:, 1] - output[:, 0]
            output = -output if self.flipped and output.ndim == 1 else output
        if weights is not None:
            name = "sample_weight" if "sample_weight" in own.parameters else "weights"
            if not own.takes(name):
                raise TypeError(
                    f"the metric {self.name} must take weights=, since rows have weights here"
                )
            keywords[name] = weights
        value = self.function(y, output, **keywords)
        if np.size(value) != 1:
            raise ValueError(
                f"the metric {self.name} must give one number, but gave shape {np.shape(value)}: "
                "average it, or pass one metric for each entry"
            )
        return value[(0,) * np.ndim(value)] if np.ndim(value) else value

    def __repr__(self) -> str:
        return self.name
