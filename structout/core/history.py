"""The states that a sequence was in, for going back."""

from typing import Final, final

from mypy_extensions import i64, mypyc_attr

from structout.core.states import State

_RECENT: Final = 64
_FAR_APART: Final = 256


@final
@mypyc_attr(acyclic=True)
class Checkpoint:
    """The state after `count` tokens."""

    def __init__(self, count: i64, state: State) -> None:
        self.count = count
        self.state = state


@final
class History:
    """Some of them: the others are found again by replaying tokens. Old ones are thinned out, as they pin memory."""

    def __init__(self, checkpoints: list[Checkpoint]) -> None:
        self._checkpoints = checkpoints

    def copy(self) -> "History":
        return History(self._checkpoints.copy())

    def add(self, count: i64, state: State) -> None:
        checkpoints = self._checkpoints
        if checkpoints[-1].count < count:
            checkpoints.append(Checkpoint(count, state))
            old = len(checkpoints) - _RECENT
            if old > 0 and checkpoints[old].count - checkpoints[old - 1].count < _FAR_APART:
                del checkpoints[old]

    def before(self, count: i64) -> Checkpoint:
        """The last one within `count` tokens."""
        at = len(self._checkpoints) - 1
        while self._checkpoints[at].count > count:
            at -= 1
        return self._checkpoints[at]

    def cut(self, count: i64) -> None:
        while self._checkpoints[-1].count > count:
            self._checkpoints.pop()
