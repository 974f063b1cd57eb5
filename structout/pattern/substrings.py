"""The runs of neighbouring pieces of a text: llguidance's way to make a model quote."""

from collections import defaultdict
from itertools import accumulate

from structout.meter import spend
from structout.pattern.charset import CharSet
from structout.pattern.dfa import Automaton
from structout.pattern.terms import Term


def substrings(chunks: list[str]) -> Term:
    """Each `"".join(chunks[start:stop])`. A state is the places in the text where what has been read may end."""
    text = "".join(chunks)
    cuts = dict.fromkeys(accumulate(map(len, chunks), initial=0))
    sets = {char: CharSet.of(char) for char in set(text)}

    def step(places: tuple[int, ...]) -> tuple[bool | None, list[tuple[CharSet, tuple[int, ...]]]]:
        spend(len(places) // 2)
        onward = defaultdict(list)
        for place in places:
            if place < len(text):
                onward[text[place]].append(place + 1)
        is_whole = any(place in cuts for place in places)
        return is_whole or None, [(sets[char], tuple(after)) for char, after in onward.items()]

    return Automaton(tuple(cuts), step).language(True)
