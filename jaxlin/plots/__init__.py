"""Pictures of fits and of their quality. Each function draws on `ax`, or a new one, and returns it.

They need matplotlib, which is imported on first use: install jaxlin with its extra `plots`.
"""

from jaxlin.plots.effects import effect, residuals
from jaxlin.plots.quality import confusion_matrix, precision_recall, roc
from jaxlin.plots.rows import decision_regions, lda_projection
from jaxlin.plots.training import coefficient_path, loss_history, validation_curve

__all__ = [
    "coefficient_path",
    "confusion_matrix",
    "decision_regions",
    "effect",
    "lda_projection",
    "loss_history",
    "precision_recall",
    "residuals",
    "roc",
    "validation_curve",
]
