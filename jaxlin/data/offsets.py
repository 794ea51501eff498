"""A known part of each row's score."""

from typing import Any

from jaxlin._jax.tracing import array_module
from jaxlin.data.rows import per_row

OFFSET = "score offset"
"""Its name among the extras of a model that adds it. No function has such a keyword."""


def with_offset(scores: Any, offset: Any) -> Any:
    if offset is None:
        return scores
    if offset.shape not in (scores.shape, scores.shape[:1]):
        raise ValueError(f"the offset has shape {offset.shape}, but the scores have {scores.shape}")
    return scores + per_row(array_module(scores, offset).asarray(offset, scores.dtype), scores)
