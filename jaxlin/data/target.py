"""How labels reach a loss, and how scores turn back into labels."""

from collections.abc import Mapping
from typing import Any, Self

import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxlin._jax.module import Module, as_count, number, static
from jaxlin._jax.tracing import array_module
from jaxlin.data.classes import class_totals
from jaxlin.data.dataset import Data

KINDS = ("real", "sign", "binary", "class", "logit")


def are_probabilities(rows: Any) -> Any:
    """For each row. The slack is for a softmax that was computed in half precision."""
    return (rows >= 0).all(1) & (abs(rows.sum(1) - 1) <= 5e-3)


class Target(Module):
    """What `y` means to a model. Inside a fit, a classifier's `y` is a class index.

    | kind         | the loss sees | scores a row                  |
    | ------------ | ------------- | ----------------------------- |
    | `real`       | `y` itself    | as `y`                        |
    | `sign`       | -1 or +1      | one                           |
    | `binary`     | 0 or 1        | one                           |
    | `class`      | the index     | K                             |
    | `logit`      | the index     | one for two classes, else K   |
    | `multilabel` | 0/1 columns   | one a column                  |
    | `none`       | no `y`        | none                          |
    """

    kind: str = static(default="real")
    n_classes: int | None = static(default=None)
    balanced: bool = static(default=False)
    weighted_labels: tuple[Any, ...] | None = static(default=None)
    class_weight: Any = number("finite and non-negative", default=None)

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.kind not in (kinds := (*KINDS, "multilabel", "none")):
            raise ValueError(f"a target's kind must be one of {kinds}; got {self.kind!r}")

    @classmethod
    def of(cls, kind: str, n_classes: int | None = None, class_weight: Any = None) -> Self:
        if kind not in KINDS:
            raise ValueError(f"target must be one of {', '.join(map(repr, KINDS))}; got {kind!r}")
        if kind == "real" and (n_classes is not None or class_weight is not None):
            raise ValueError("n_classes and class_weight need a classifier, but target is 'real'")
        n_classes = as_count("n_classes", n_classes, 2, or_none=True)
        if isinstance(class_weight, str):
            if class_weight != "balanced":
                raise ValueError(
                    f"class_weight must be 'balanced', a dict or an array; got {class_weight!r}"
                )
            return cls(kind, n_classes, balanced=True)
        if isinstance(class_weight, Mapping):
            return cls(kind, n_classes, False, tuple(class_weight), list(class_weight.values()))
        return cls(kind, n_classes, class_weight=class_weight)

    @property
    def has_classes(self) -> bool:
        return self.kind not in ("real", "multilabel", "none")

    @property
    def is_weighted(self) -> bool:
        return self.balanced or self.class_weight is not None

    @property
    def size(self) -> int:
        return self.n_classes or 2

    def for_classes(self, classes: np.ndarray) -> Self:
        """The target once the classes are known, with `class_weight` in their order."""
        if self.kind in ("sign", "binary") and len(classes) > 2:
            raise ValueError(
                f"y has {len(classes)} classes, but the model is binary: "
                "wrap it in one_vs_rest, one_vs_one or ecoc"
            )
        bound, names = self.replace(n_classes=len(classes)), classes.tolist()
        if self.weighted_labels is not None:
            labels = self.weighted_labels
            if unknown := [label for label in labels if label not in names]:
                raise ValueError(f"class_weight names {unknown[0]!r}, but the classes are {names}")
            xp = np if isinstance(self.class_weight, np.ndarray) else jnp
            order = [labels.index(name) if name in labels else -1 for name in names]
            in_order = xp.append(self.class_weight, 1.0)[np.array(order)]
            return bound.replace(weighted_labels=tuple(names), class_weight=in_order)
        if self.class_weight is not None and jnp.shape(self.class_weight) != (len(classes),):
            raise ValueError(
                f"class_weight needs one entry for each of the {len(classes)} classes, "
                f"got shape {jnp.shape(self.class_weight)}"
            )
        return bound

    def score_shape(self, y: Array) -> tuple[int, ...]:
        if not self.has_classes:
            return y.shape[1:]
        return (self.size,) if self.kind == "class" or self.size > 2 else ()

    def class_totals(self, data: Data) -> Array:
        """The weight of each class."""
        return class_totals(data.y, data.weights, self.size, data.X.dtype)

    def labels_known(self, data: Data) -> Array:
        if self.kind == "multilabel":
            return (((data.y == 0) | (data.y == 1)).all(1) | (data.counts == 0)).all()
        if not self.has_classes:
            return jnp.array(True)
        known = data.y >= 0 if data.soft_labels is None else are_probabilities(data.soft_labels)
        return (known | (data.counts == 0)).all()

    def is_varied(self, data: Data) -> Any:
        if not self.has_classes or data.soft_labels is not None:
            return True
        xp, y = array_module(data.y, data.used), data.y.astype("int32")
        return xp.where(data.used, y, self.size).min() < xp.where(data.used, y, 0).max()

    def weighted(self, data: Data) -> Data:
        """The data with the class weights folded into the row weights."""
        if self.balanced:
            totals = self.class_totals(data)
            present = totals > 0
            mean = totals.sum() / present.sum(dtype=totals.dtype)
            by_class = mean / array_module(totals).where(present, totals, 1)
        elif self.class_weight is not None:
            by_class = array_module(self.class_weight, data.y).asarray(
                self.class_weight, data.X.dtype
            )
        else:
            return data
        return data.replace(weights=data.counts * by_class[data.y])

    def encoded(self, data: Data) -> Data:
        """The data with `y` as the loss takes it."""
        if self.kind not in ("sign", "binary"):
            return data
        y = data.y.astype(data.X.dtype)
        return data.replace(y=2 * y - 1 if self.kind == "sign" else y)

    def decide(self, scores: Array) -> Array:
        """Class indices (or 0/1 columns), with -1 where the scores are NaN."""
        xp, by_sign = array_module(scores), scores.ndim == 1 or self.kind == "multilabel"
        best = (scores > 0 if by_sign else scores.argmax(1)).astype("int32")
        return xp.where(xp.isnan(scores) if by_sign else xp.isnan(scores).any(1), -1, best)
