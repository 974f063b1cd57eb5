"""From an expression to the position before any text."""

from typing import Final, final

from structout.core.positions.groups import Group, GroupFamily
from structout.core.positions.lexemes import NamedToken, plain_text
from structout.core.positions.position import End, Frame, Position, Stack
from structout.core.positions.values import JsonLayout
from structout.pattern.terms import Term
from structout.syntax.expr import Alternatives, Expr, Json, Loop, Rule, Sequence, Special, walk

_GROUP_BYTES: Final = 700


@final
class _Layouts:
    """Cuts the cycles within a grammar's layouts when the last of its positions is gone."""

    def __init__(self) -> None:
        self.by_whitespace: dict[int, JsonLayout] = {}

    def __del__(self) -> None:
        for layout in self.by_whitespace.values():
            layout.clear()


@final
class Recognizer:
    """The frames of one grammar. `start` is the position before any text."""

    def __init__(self, root: Expr) -> None:
        self._layouts = _Layouts()
        self._family = GroupFamily()
        self._repeats: dict[tuple[Frame, int, int], Frame] = {}
        frames = {expr: self._frame_of(expr) for expr in walk(root)}
        for expr, frame in frames.items():
            if isinstance(frame, Group):
                frame.options = self._options_of(expr, frames)
        if self._family.groups:
            self._family.finish()
        self.named_tokens = frozenset([expr.token for expr in frames if isinstance(expr, Special)])
        self.start: Position = Stack(frames[root], End(self._layouts))

    @property
    def nbytes(self) -> int:
        """The size of what does not grow in step with the spec's own."""
        examples = sum([layout.example_bytes for layout in self._layouts.by_whitespace.values()])
        return examples + self._family.closing_bytes + _GROUP_BYTES * len(self._family.groups)

    def _frame_of(self, expr: Expr) -> Frame:
        if isinstance(expr, Term):
            return plain_text(expr)
        if isinstance(expr, Special):
            return NamedToken(expr.token)
        if isinstance(expr, Json):
            layouts, width = self._layouts.by_whitespace, expr.max_whitespace
            layout = layouts.get(width) or layouts.setdefault(width, JsonLayout(width))
            layout.prepare(expr.node)
            return layout.value(expr.node)
        return self._family.new([])

    def _options_of(self, expr: Expr, frames: dict[Expr, Frame]) -> list[list[Frame]]:
        if isinstance(expr, Alternatives):
            return [[frames[option]] for option in expr.options]
        if isinstance(expr, Rule):
            return [[frames[expr.body]]]
        if isinstance(expr, Sequence):
            rest = frames[expr.parts[-1]]
            for part in expr.parts[-2:0:-1]:
                rest = self._family.new([[frames[part], rest]])
            return [[frames[expr.parts[0]], rest]] if len(expr.parts) > 1 else [[rest]]
        assert isinstance(expr, Loop)
        body = frames[expr.body]
        # No text is long enough to tell larger counts apart.
        low, high = min(expr.low, 1 << 60), None if expr.high is None or expr.high > 1 << 60 else expr.high
        if high is None:
            more = self._family.new([[]])
            more.options.append([body, more])
        else:
            more = self._family.new([[self._repeated(body, 0, high - low)]] if high > low else [[]])
        return [[self._repeated(body, low, low), more]] if low else [[more]]

    def _repeated(self, body: Frame, low: int, high: int) -> Frame:
        """`body`, exactly `high` times or, if `low` is 0, up to that. Halving takes a few groups for any count."""
        if low == high == 1:
            return body
        if (body, low, high) not in self._repeats:
            half = (high + 1) // 2
            options = [[self._repeated(body, half, half)]]
            if high > half:
                options[0].append(self._repeated(body, low and high - half, high - half))
            if not low:
                options.append([self._repeated(body, 0, half - 1)] if half > 1 else [])
            self._repeats[body, low, high] = self._family.new(options)
        return self._repeats[body, low, high]
