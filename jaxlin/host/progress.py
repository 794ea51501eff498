"""What a long direct call shows while it runs."""

import threading
import time
from typing import Any

from jaxlin._jax.programs import COMPILING

_SECONDS_BEFORE_PROGRESS, _SECONDS_A_TICK = 2, 0.5


def progress_bar(total: int | None, unit: str, progress: bool | None, **style: Any) -> Any:
    """Shown at once if `progress`, never if it is false, and after two seconds if it is `None`."""
    from tqdm.auto import tqdm

    delay = 0 if progress else _SECONDS_BEFORE_PROGRESS
    settings: dict[str, Any] = {"delay": delay, "disable": progress is False} | style
    return tqdm(total=total, unit=unit, **settings)


def _working_time() -> float:
    """Compiling does not count, or every first call would show a clock."""
    return time.monotonic() - COMPILING.seconds


class Clock:
    """Shows for how long an exact solver has run, whose steps the host cannot count.

    One thread serves all clocks, because starting one would slow a small fit.
    """

    _running: set[Clock] = set()  # noqa: RUF012
    _lock, _is_ticking = threading.Lock(), False

    def __init__(self, what: Any, progress: bool | None) -> None:
        self.what, self.progress, self.started = what, progress, _working_time()
        self.bar: Any = None

    def __enter__(self) -> Clock:
        with Clock._lock:
            if self.progress is not False:
                Clock._running.add(self)
                if self.progress:
                    self._show()
                if not Clock._is_ticking:
                    Clock._is_ticking = True
                    threading.Thread(target=Clock._tick, daemon=True).start()
        return self

    def __exit__(self, *_: object) -> None:
        with Clock._lock:
            Clock._running.discard(self)
            if self.bar is not None:
                self.bar.close()

    def _show(self) -> None:
        seconds = max(_working_time() - self.started, 0)
        if self.bar is None:
            self.bar = progress_bar(None, "s", True, bar_format="{desc}", leave=False)
        self.bar.set_description_str(f"Fitting {self.what!r}: {seconds:.0f} s")

    @staticmethod
    def _tick() -> None:
        while True:
            time.sleep(_SECONDS_A_TICK)
            with Clock._lock:
                if not Clock._running:
                    Clock._is_ticking = False
                    return
                for clock in Clock._running:
                    if clock.progress or clock._is_due:
                        clock._show()

    @property
    def _is_due(self) -> bool:
        return not COMPILING.running and _working_time() - self.started > _SECONDS_BEFORE_PROGRESS


class Ticker(Clock):
    """Keeps a bar's time running while the first of its long steps has yet to end."""

    def _show(self) -> None:
        self.what.refresh()
