"""The frames of sequences, alternatives, loops and rules: a context-free grammar over the other frames."""

from heapq import heappop, heappush
from typing import Final, final

from structout.core.positions.position import NAMES_TOKENS, TOKEN, Frame, Position, Stack, fork, joined, shorter
from structout.graph import components
from structout.meter import spend

_HIGHEST_RANK: Final = 1 << 40


@final
class Group(Frame):
    """A nonterminal: any of `options`, each of which is at most two frames in a row.

    Groups form cycles, so the collector does see them.
    """

    def __init__(self, family: "GroupFamily") -> None:
        super().__init__(id(self) >> 4)
        self.is_group = True
        self.options: list[list[Frame]] = []
        self.starts: list[tuple[Frame, Frame | None, Frame | None]] = []
        """The ways to begin a text that is not empty: a frame, and up to two that follow it. None leads back here."""
        self.first = 0
        """The symbols that its texts may begin with."""
        self.rank = _HIGHEST_RANK
        """Greater than that of the groups that it starts with."""
        self._family = family
        family.groups.append(self)

    def open(self, below: Position, wanted: int) -> list[Stack]:
        # Groups are opened from the outside in, so that each is opened once, on all that may lie below it.
        belows: dict[Frame, list[Position]] = {self: [below]}
        by_rank = {-self.rank: self}
        ranks = [-self.rank] if self.first & wanted else []
        while ranks:
            group = by_rank[heappop(ranks)]
            base = fork(belows.pop(group))
            spend(2 + len(group.starts) // 2)
            for frame, second, third in group.starts:
                if not self._family.first_of(frame) & wanted:
                    continue
                under = base if third is None else Stack(third, base)
                if frame not in belows and isinstance(frame, Group):
                    by_rank[-frame.rank] = frame
                    heappush(ranks, -frame.rank)
                belows.setdefault(frame, []).append(under if second is None else Stack(second, under))
        return [Stack(frame, fork(positions)) for frame, positions in belows.items() if not frame.is_group]

    def find_closing(self) -> bytes | None:
        return b"" if self.nullable else self._family.closings().get(self)


@final
class GroupFamily:
    """The groups of one grammar, and what can only be worked out for all of them together."""

    def __init__(self) -> None:
        self.groups: list[Group] = []
        self.closing_bytes = 0
        self._leaf_firsts: dict[Frame, int] = {}
        self._closings: dict[Frame, bytes | None] | None = None

    def new(self, options: list[list[Frame]]) -> Group:
        spend(3)
        group = Group(self)
        group.options = options
        return group

    def first_of(self, frame: Frame) -> int:
        if isinstance(frame, Group):
            return frame.first
        first = self._leaf_firsts.get(frame)
        if first is None:
            first = sum([1 << byte for byte in frame.next_bytes()]) | (1 << TOKEN if frame.next_tokens() else 0)
            self._leaf_firsts[frame] = first
        return first

    def finish(self) -> None:
        """Call this once all groups have their options."""
        written = self.groups.copy()
        self._find_nullable(written)
        for group in written:
            for option in group.options:
                if option:
                    group.starts.append((option[0], option[1] if len(option) > 1 else None, None))
                if len(option) > 1 and option[0].nullable:
                    group.starts.append((option[1], None, None))
        leading = {group: [start[0] for start in group.starts if isinstance(start[0], Group)] for group in written}
        rank = 0
        for component in components(written, leading):
            first = 0
            for group in component:
                for start in group.starts:
                    first |= self.first_of(start[0])
            for group in component:
                group.first, group.rank, rank = first, rank, rank + 1
            if len(component) > 1 or component[0] in leading[component[0]]:
                self._remove_left_recursion(component)
        for group in self.groups[len(written) :]:
            for start in group.starts:
                group.first |= self.first_of(start[0])
        for group in self.groups:
            group.flags = NAMES_TOKENS if group.first >> TOKEN else 0

    def _find_nullable(self, groups: list[Group]) -> None:
        users: dict[Frame, list[Group]] = {}
        for group in groups:
            for option in group.options:
                for frame in option:
                    users.setdefault(frame, []).append(group)
        pending = groups.copy()
        while pending:
            group = pending.pop()
            spend(1 + len(group.options) // 8)
            if not group.nullable and any(all(frame.nullable for frame in option) for option in group.options):
                group.nullable = True
                pending += users.get(group, [])

    def _remove_left_recursion(self, component: list[Group]) -> None:
        """The left-corner transform (Rosenkrantz and Lewis, 1970), for groups that can start with each other.

        A goal's text starts with a frame from outside the component, and then grows outward: `corners[part]` is what
        is left of the goal once a text of `part` has been read.
        """
        parents: dict[Frame, list[tuple[Group, Frame | None]]] = {group: [] for group in component}
        entries: list[tuple[Group, Frame, Frame | None]] = []
        for group in component:
            for frame, rest, _ in group.starts:
                if frame in parents:
                    parents[frame].append((group, rest))
                else:
                    entries.append((group, frame, rest))
        for goal in component:
            corners = {part: self.new([[]] if part is goal else []) for part in component}
            goal.starts = [(frame, rest, corners[part]) for part, frame, rest in entries]
            for part, corner in corners.items():
                for parent, rest in parents[part]:
                    corner.options.append([corners[parent]] if rest is None else [rest, corners[parent]])
                # The parts that the text so far is a whole text of.
                wholes = [part]
                for whole in wholes:
                    spend(1 + len(parents[whole]) + len(wholes) // 16)
                    for parent, rest in parents[whole]:
                        if rest is not None:
                            corner.starts.append((rest, corners[parent], None))
                        if (rest is None or rest.nullable) and parent not in wholes:
                            wholes.append(parent)
                corner.nullable = goal in wholes

    def closings(self) -> dict[Frame, bytes | None]:
        """A shortest text of each group. Groups form cycles, so the texts improve until none does."""
        if self._closings is None:
            texts: dict[Frame, bytes | None] = {group: b"" if group.nullable else None for group in self.groups}
            improved = True
            while improved:
                improved = False
                for group in reversed(self.groups):
                    best = texts[group]
                    for option in group.options:
                        text = joined([texts[frame] if frame.is_group else frame.closing() for frame in option])
                        spend(1 + len(text or b"") // 16)
                        best = shorter(best, text)
                    if best != texts[group]:
                        texts[group], improved = best, True
            self._closings = texts
            self.closing_bytes = sum([len(text or b"") for text in texts.values()])
        return self._closings
