"""Jobs that are too large, refused before anything is allocated."""

from typing import NamedTuple

DEFAULT_ROOM = 2**32
"""The bytes that a job may need if `memory` is not given."""
LEAST_ROOM = 2**26


class Need(NamedTuple):
    """Arrays that a job cannot do without, with their working copies."""

    what: str
    bytes: int
    way_out: str

    def require(self, room: int | None = None) -> None:
        """`room` is `None` for a job that has no `memory` setting."""
        limit, setting = room or DEFAULT_ROOM, ", or allow more with memory=" if room else ""
        if self.bytes > limit:
            raise ValueError(
                f"{self.what} would take about {self.bytes / 2**30:,.2f} GiB, past the limit of "
                f"{limit / 2**30:,.2f} GiB: {self.way_out}{setting}"
            )
