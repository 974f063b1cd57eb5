"""The few texts that a walk must read exactly, where a frame's stand-in will do for all others."""

from typing import final

from mypy_extensions import i64, mypyc_attr

from structout.core.positions.encoding import ALL_BYTES


@mypyc_attr(acyclic=True)
class Watch:
    """Follows a text for as long as it may still become one of a few that a frame treats apart from the others."""

    def step(self, byte: i64) -> "Watch | None":
        """None once the text has left them all."""
        raise NotImplementedError

    def next_bytes(self) -> bytes:
        return ALL_BYTES

    def goes_on(self) -> bool:
        """Whether the text is inside the string, number or marker that is watched. After `"id"` it no longer is."""
        return True


@final
@mypyc_attr(acyclic=True)
class _TwoWatches(Watch):
    def __init__(self, first: Watch, second: Watch) -> None:
        self._first = first
        self._second = second

    def step(self, byte: i64) -> Watch | None:
        return watch_both(self._first.step(byte), self._second.step(byte))

    def next_bytes(self) -> bytes:
        first, second = self._first.next_bytes(), self._second.next_bytes()
        return ALL_BYTES if first is ALL_BYTES or second is ALL_BYTES else bytes(sorted(set(first + second)))

    def goes_on(self) -> bool:
        return self._first.goes_on() and self._second.goes_on()


def watch_both(first: Watch | None, second: Watch | None) -> Watch | None:
    """One for the texts of either. Followed apart, they would double a walk's work at each byte that they share."""
    return first if second is None else second if first is None else _TwoWatches(first, second)
