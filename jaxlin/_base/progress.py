"""The progress bar of a long direct call."""

from typing import Any

_SECONDS_BEFORE_PROGRESS = 2


def progress_bar(total: int | None, unit: str, progress: bool | None) -> Any:
    """Shown at once if `progress`, never if it is false, and after two seconds if it is `None`."""
    from tqdm.auto import tqdm

    delay = 0 if progress else _SECONDS_BEFORE_PROGRESS
    return tqdm(total=total, unit=unit, delay=delay, disable=progress is False)
