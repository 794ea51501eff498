"""What the plots share: axes, colours, legends and literal text."""

from typing import TYPE_CHECKING, Any

import numpy as np

from jaxlin.host.result import Fit

if TYPE_CHECKING:
    from matplotlib.axes import Axes
else:
    Axes = Any

GUIDE: dict[str, Any] = {"color": "0.5", "linestyle": ":", "linewidth": 1}


def axes(ax: Axes | None) -> Axes:
    if ax is not None:
        return ax
    try:
        from matplotlib import pyplot
    except ImportError as error:
        raise ImportError("plots need matplotlib: pip install matplotlib") from error
    return pyplot.subplots(layout="constrained")[1]


def literal(value: Any) -> str:
    """Text that matplotlib will not read as mathematics, nor hide for its leading underscore."""
    text = f"{value:.10g}" if isinstance(value, float) else str(value)
    return ("\N{ZERO WIDTH SPACE}" if text.startswith("_") else "") + text.replace("$", r"\$")


def colours(count: int) -> np.ndarray:
    from matplotlib import colormaps

    if count <= 10:
        return colormaps["tab10"](np.arange(count))
    return colormaps["turbo"](np.linspace(0.05, 0.95, count))


def legend(ax: Axes, *, beside: bool = False, loc: Any = "best") -> None:
    """A legend of what has a label, `beside` the axes where it would hide data or is long."""
    count = len(ax.get_legend_handles_labels()[1])
    if count and (beside or count > 6):
        columns = 1 + (count - 1) // 20
        ax.legend(
            loc="upper left", bbox_to_anchor=(1, 1), frameon=False, fontsize="small", ncols=columns
        )
    elif count:
        ax.legend(loc=loc, fontsize="small")


def require_single(fit: Any) -> None:
    if not isinstance(fit, Fit):
        raise TypeError(f"expected the result of fit, got {type(fit).__name__}")
    if np.ndim(fit.status):
        raise ValueError("this is a batch of fits: plot one of them, as fits[i]")
