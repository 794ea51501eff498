"""What a metric tells cross-validation about itself."""

from collections.abc import Callable
from functools import wraps
from typing import Any, Protocol, cast

NEEDS = ("prediction", "score", "probability")


class Metric[**P](Protocol):
    """A function `(y_true, output, weights=None)` that returns one number."""

    __name__: str
    needs: str
    greater_is_better: bool

    def __call__(self, *args: P.args, **kwargs: P.kwargs) -> Any: ...


def metric[**P](
    needs: str = "prediction", greater_is_better: bool = True
) -> Callable[[Callable[P, Any]], Metric[P]]:
    """A decorator that gives a function the two attributes that cross-validation reads.

    Args:
        needs: which output of a fit it measures: `"prediction"` (`predict`), `"score"`
            (`decision_function`) or `"probability"` (`predict_proba`).
        greater_is_better: false for a loss.

    Returns:
        The decorator.

    Example:
        >>> @jl.metrics.metric(greater_is_better=False)
        ... def worst(y_true, prediction, weights=None):
        ...     return abs(y_true - prediction).max()
        >>> worst.needs, worst.greater_is_better
        ('prediction', False)
    """
    if callable(needs):
        raise TypeError("metric makes a decorator: write @metric(), with the parentheses")
    if needs not in NEEDS:
        raise ValueError(f"needs must be one of {', '.join(map(repr, NEEDS))}; got {needs!r}")

    def mark(function: Callable[P, Any]) -> Metric[P]:
        # A new function, so that marking a shared one again leaves its other users alone.
        @wraps(function)
        def marked(*args: P.args, **kwargs: P.kwargs) -> Any:
            return function(*args, **kwargs)

        vars(marked).update(needs=needs, greater_is_better=greater_is_better)
        return cast(Metric[P], marked)

    return mark
