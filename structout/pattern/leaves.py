"""The terms that are not built from others, but carry an automaton of their own."""

from math import inf
from typing import final

from librt.strings import BytesWriter
from librt.vecs import vec
from mypy_extensions import i64, mypyc_attr

from structout.memos import charge
from structout.meter import spend
from structout.pattern.charset import CharSet
from structout.pattern.terms import EMPTY, NOTHING, Term, make, new_key, write_all


@final
@mypyc_attr(acyclic=True)
class Dfa:
    """A deterministic automaton, each of whose states has a string. An edge leads to a state's number, or to a term."""

    def __init__(
        self,
        edges: tuple[tuple[tuple[CharSet, int | Term], ...], ...],
        distances: tuple[int, ...],
        sets: tuple[CharSet, ...],
    ) -> None:
        self.edges = edges
        self.distances = distances
        """From each state to the end of a string, at least. It is 0 just for those that accept."""
        self.sets = sets
        """Those of its edges and of the terms that they lead to. With these, nothing recurses into such a term."""
        key = BytesWriter()
        for number, row in enumerate(edges):
            write_all(key, (distances[number], len(row)))
            for members, target in row:
                write_all(key, members.bounds)
                write_all(key, (-1, target.digest) if isinstance(target, Term) else (-2, target))
        self.digest: i64 = hash(key.getvalue())
        self.nbytes = sum([60 + 70 * len(row) for row in edges])


@final
@mypyc_attr(acyclic=True)
class DfaState(Term):
    """The strings that an automaton accepts from one state. Written as a regex, they may take exponential room."""

    def __init__(self, dfa: Dfa, number: int) -> None:
        super().__init__(dfa.distances[number] == 0, False, dfa.distances[number], inf)
        self.dfa = dfa
        self.number = number


@final
@mypyc_attr(acyclic=True)
class Flattened(Term):
    """The strings of a deep `term`, as a leaf: it has ready all that a function would recurse into that term for."""

    def __init__(
        self, term: Term, edges: tuple[tuple[CharSet, Term], ...], sets: tuple[CharSet, ...], shortest: str | None
    ) -> None:
        super().__init__(term.nullable, term.plain, term.min_length, term.max_length)
        self.edges = edges
        self.sets = sets
        self.shortest = shortest
        """None unless it is plain, and has a string of a modest length."""


@final
@mypyc_attr(acyclic=True)
class Source:
    """A text to quote from. `distances` go from each place to the next where a quote may end; by default, all are 0."""

    def __init__(self, text: str, distances: tuple[int, ...] | None = None) -> None:
        self.text = text
        self.distances = distances
        self.sets = tuple([CharSet.of(char) for char in set(text)])
        key = new_key("s")
        write_all(key, (hash(text), len(text), *(distances or ())))
        self.digest: i64 = hash(key.getvalue())
        spend(len(text) // 16 + len(self.sets))
        charge(len(text) + 8 * len(distances or ()) + 150 * len(self.sets))


@final
@mypyc_attr(acyclic=True)
class Quoted(Term):
    """The ways to go on quoting `source` from any of some places. Its automaton is built only as far as it is run."""

    def __init__(self, source: Source, places: list[int], min_length: int) -> None:
        super().__init__(min_length == 0, False, min_length, float(len(source.text) - places[0]))
        text = source.text
        self.source = source
        self.places = vec[i64](sorted([place for place in places if place < len(text)], key=text.__getitem__))
        self.next_chars = "".join([text[place] for place in self.places])
        """The character at each of `places`, by which those are sorted."""


def dfa_state(dfa: Dfa, number: int) -> Term:
    key = new_key("d")
    write_all(key, (dfa.digest, number))
    return make(key, 0 if number else dfa.nbytes, DfaState, dfa, number) if dfa.edges[number] else EMPTY


def leaf_for(
    term: Term, edges: tuple[tuple[CharSet, Term], ...], sets: tuple[CharSet, ...], shortest: str | None
) -> Term:
    return make(new_key("f", (term,)), 70 * len(edges) + len(shortest or ""), Flattened, term, edges, sets, shortest)


def quoted(source: Source, places: list[int], least: int = 0) -> Term:
    """`places` ascend. The quote goes on for at `least` so many characters, which is 0 or 1."""
    spend(len(places) // 8)
    if not places or places[0] == len(source.text):
        return EMPTY if places and not least else NOTHING
    distances, key = source.distances, new_key("q")
    shortest = max(least, 0 if distances is None else min([distances[place] for place in places]))
    write_all(key, (source.digest, shortest, *places))
    return make(key, 100 + len(places), Quoted, source, places, shortest)
