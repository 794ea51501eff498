"""Jobs that are too large, refused before anything is allocated."""

from typing import NamedTuple

from jaxlin._jax.devices import accelerator_bytes

CPU_MEMORY, _CPU_ROOM, LEAST_ROOM = 2**30, 2**32, 2**26


def default_memory() -> int:
    """The bytes for blocks of work. A power of two, as each budget is a program of its own."""
    capacity = accelerator_bytes()
    return 1 << (capacity // 4).bit_length() - 1 if capacity else CPU_MEMORY


def default_room() -> int:
    """The bytes that a job may need if `memory` is not given."""
    return accelerator_bytes() or _CPU_ROOM


class Need(NamedTuple):
    """Arrays that a job cannot do without, with their working copies."""

    what: str
    bytes: int
    way_out: str

    def require(self, room: int | None = None) -> None:
        """`room` is `None` for a job that has no `memory` setting."""
        limit, setting = room or default_room(), ", or allow more with memory=" if room else ""
        if self.bytes > limit:
            raise ValueError(
                f"{self.what} would take about {self.bytes / 2**30:,.2f} GiB, past the limit of "
                f"{limit / 2**30:,.2f} GiB: {self.way_out}{setting}"
            )
