"""The mask of a private position, as that of a shared one less a few vetoed tokens.

After `{"id": 1, "i`, no other request is likely to be at the same position. With its keys forgotten, though, it is
where every map is inside a key. That shared position allows the same tokens and a few more: here `d"` and `d":`, which
would repeat a key. Those are found by following the seen keys through the vocabulary's trie.
"""

from typing import Any, Final, final

from librt.vecs import append, vec
from mypy_extensions import i64, mypyc_attr

from structout.core.masks.rows import TokenSet, set_of_one
from structout.core.masks.suffixes import SuffixTable, TokenSuffixes
from structout.core.positions.arrays import InArray
from structout.core.positions.closings import UNBOUNDED
from structout.core.positions.encoding import ALL_BYTES, SINGLE_BYTES
from structout.core.positions.position import END, PRIVATE, Fork, Frame, Position, Stack, fork
from structout.core.positions.seen import KEYWORD_INITIALS, Remembering
from structout.core.positions.trie import Trie, trie_of
from structout.core.positions.unique_items import UniqueItem
from structout.core.positions.watch import Watch
from structout.meter import spend

_MOST_FRAMES: Final = 48
"""A position whose private part is deeper is walked like any other, so a step's cost does not grow with the nesting."""


@final
@mypyc_attr(acyclic=True)
class Outline:
    """A private position, taken apart into its private `frames`, innermost first, and the `shared` position."""

    def __init__(self, private: Position) -> None:
        self.private = private
        self.frames: list[Frame] = []
        self.is_forked = False
        self._room: i64 = _MOST_FRAMES
        self.shared = self._forgotten(private)
        self.vetoes: list[TokenSet] | None = None
        """Once they are known."""

    def key(self, shared_mask: i64) -> bytes:
        """The name of that mask less the vetoes."""
        ids = vec[i64](sorted([int(tokens.id) for tokens in self.vetoes or []]))
        return b"vetoes" + bytes(memoryview(append(ids, shared_mask)))

    def _forgotten(self, position: Position) -> Position | None:
        if position.flags & PRIVATE == 0:
            return position
        self._room -= 1
        if self._room < 0:
            return None
        if isinstance(position, Fork):
            self.is_forked = True
            branches = [self._forgotten(branch) for branch in position.branches]
            known = [branch for branch in branches if branch is not None]
            return fork(known) if len(known) == len(branches) else None
        assert isinstance(position, Stack)
        top = position.top
        if top.flags & PRIVATE:
            self.frames.append(top)
        below = self._forgotten(position.below)
        return None if below is None else top.forgotten(below) if top.flags & PRIVATE else Stack(top, below)

    def slack(self) -> i64:
        """By how many bytes a closing may be longer than the shared position's, to get round what has been seen."""
        total: i64 = 0
        for frame in self.frames:
            total = min(total + frame.slack(), UNBOUNDED)
        return total


@final
@mypyc_attr(acyclic=True)
class Openings:
    """Where the tokens of a shared position begin a key or an item, as `", "x` does. Its walk notes them."""

    def __init__(self, is_complete: bool = True) -> None:
        self.is_complete = is_complete
        self.entries: tuple[tuple[TokenSuffixes, Stack], ...] = ()
        """What is left of some tokens, and the container that they have got to. The collector would visit a list."""
        self.doubles = vec[i64]()
        """The tokens that end one key or item and go on into the text of the next."""

    def add(self, suffixes: TokenSuffixes, container: Stack) -> None:
        self.entries += ((suffixes, container),)

    def add_double(self, token: i64) -> None:
        self.doubles = append(self.doubles, token)

    def nbytes(self) -> i64:
        return 300 * len(self.entries) + 8 * len(self.doubles)


NO_OPENINGS: Final = Openings()


@final
@mypyc_attr(acyclic=True)
class VetoSearch:
    """Finds the tokens that the shared position allows and the private one refuses. Both may refuse some of them."""

    def __init__(self, table: SuffixTable, outline: Outline, openings: Openings, state: i64, mask: i64) -> None:
        """`state` is the id of the shared state, and `mask` that of its mask; negative if it has none yet."""
        self._table = table
        self._outline = outline
        self._openings = openings
        self._state = state
        self._mask = mask

    def run(self) -> list[TokenSet] | None:
        """None if that takes a walk."""
        openings, texts = self._openings, self._table.vocabulary.texts
        if not openings.is_complete:
            return None
        found: list[TokenSet] = []
        for frame in self._outline.frames:
            if isinstance(frame, Remembering):
                if frame.seen.is_private:
                    found += self._repeats(frame)
                if len(openings.doubles):
                    found += self._refused([token for token in openings.doubles if frame.may_clash(texts[token])])
            elif any(stack.top.container() == frame.container() for _, stack in openings.entries):
                return None
        return found

    def _repeats(self, frame: Remembering) -> list[TokenSet]:
        """The tokens that would repeat a value, or begin one that can only become a repeat.

        Where values can run out, as an enum's do, all that have been seen matter at the start of each new one. But a
        vetoed token stays vetoed, so what was found here for the last item is kept, and only its value is followed.
        """
        seen, text = frame.seen, frame.so_far()
        if not (text or self._openings.entries):
            return []
        if text is None or frame.is_endless() or frame is not self._outline.frames[0]:
            return self._along(seen.lexemes, frame, text)
        # An array that counts its items has another state for each. Where their masks are equal, so are the vetoes.
        by_mask = self._mask >= 0 and isinstance(frame, (InArray, UniqueItem)) and not self._outline.is_forked
        key = (~self._mask if by_mask else self._state, text)
        known: dict[object, Any] = seen.vetoes or {}
        found: list[TokenSet] | None = known.get(key)
        if found is None:
            earlier: list[TokenSet] | None = None if seen.earlier_vetoes is None else seen.earlier_vetoes.get(key)
            lexemes = seen.lexemes if earlier is None else trie_of(seen.latest)
            found = self._along(lexemes, frame, text)
            if earlier:
                found = list({tokens.id: tokens for tokens in earlier + found}.values()) if found else earlier
            known[key], seen.vetoes = found, known
        return found

    def _along(self, lexemes: Trie, frame: Remembering, text: bytes | None) -> list[TokenSet]:
        """The tokens that are refused on their way through one of `lexemes`, in the value at hand or in the next."""
        private, shared = self._outline.private, self._outline.shared or END
        found: list[TokenSet] = []
        if text:
            found += self._dead_ends(self._table.root, private, shared, frame, frame.watch_along(lexemes, text))
        for node, stack in self._openings.entries:
            container = stack.top
            if isinstance(container, Remembering) and container.container() == frame.container():
                container, watch = container.recalling(frame), container.watch_along(lexemes, b"")
                if node.is_root:
                    found += self._dead_ends(node, private, shared, container, watch)
                    continue
                # These tokens may have another reading, or may have got to another container of the same kind.
                for tokens in self._dead_ends(node, Stack(container, stack.below), stack, container, watch):
                    found += self._refused(list(tokens.members()))
        return found

    def _dead_ends(
        self, root: TokenSuffixes, private: Position, shared: Position, frame: Frame, first: Watch | None
    ) -> list[TokenSet]:
        """The subtrees under `root` that only `private` refuses while they are watched. `frame` reads first."""
        table, is_endless, is_forked = self._table, frame.is_endless(), self._outline.is_forked
        found: list[TokenSet] = []
        pending = [] if first is None else [(root, private, b"", first)]
        while pending:
            node, position, path, watch = pending.pop()
            wanted = watch.next_bytes()
            if wanted is ALL_BYTES and node is root:
                wanted = frame.next_bytes()
            elif wanted is ALL_BYTES:
                wanted = node.labels if is_endless or is_forked else position.next_bytes()
            for at in range(len(wanted)):
                place = node.place_of(wanted[at])
                longer = None if place < 0 else watch.step(wanted[at])
                # Only a string, a number or a keyword can be refused here.
                if longer is None or not (watch.goes_on() or longer.goes_on() or wanted[at] in KEYWORD_INITIALS):
                    continue
                child, text = table.child(node, place), path + SINGLE_BYTES[wanted[at]]
                if is_endless and longer.goes_on():  # Nothing is refused before the closing quote.
                    if child.has_quote:
                        pending.append((child, private, text, longer))
                    continue
                spend(1)
                after = private.feed(text) if is_endless else position.step(wanted[at])
                if after is None:
                    if shared.feed(text) is not None:
                        found.append(table.subtree(child))
                elif longer.goes_on():
                    if child.labels:
                        pending.append((child, after, text, longer))
                elif is_forked:  # A repeat ends one reading, and the others may end later in the token.
                    found += self._refused(list(table.subtree(child).members()))
        return found

    def _refused(self, tokens: list[i64]) -> list[TokenSet]:
        texts, private = self._table.vocabulary.texts, self._outline.private
        if tokens:
            spend(len(tokens))
        return [set_of_one(token) for token in tokens if private.feed(texts[token]) is None]
