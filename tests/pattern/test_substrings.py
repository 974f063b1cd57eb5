from itertools import product

import pytest

from structout.pattern.automaton import matches
from structout.pattern.search import shortest, strings
from structout.pattern.substrings import passages, substrings
from structout.pattern.terms import NOTHING

TEXTS = ["".join(chars) for length in range(6) for chars in product("abc", repeat=length)]


@pytest.mark.parametrize("source", ["a", "abab", "aabcabca", "cccc"])
def test_passages_are_the_parts_of_the_source(source):
    assert [text for text in TEXTS if matches(passages(source), text)] == [t for t in TEXTS if t and t in source]


@pytest.mark.parametrize("chunks", [[], [""], ["ab", "", "a", "bca", "ab"], ["aa", "a", "aab"]])
def test_substrings_are_runs_of_whole_chunks(chunks):
    runs = {"".join(chunks[start:stop]) for start, stop in product(range(len(chunks) + 1), repeat=2)}
    assert sorted(strings(substrings(chunks))) == sorted(runs)


def test_an_empty_source_has_no_passage():
    assert passages("") is NOTHING


def test_a_long_source_is_read_only_where_it_is_quoted():
    term = passages(" ".join(map(str, range(20_000))))
    assert matches(term, "998 19999")
    assert not matches(term, "998 1000")
    assert len(shortest(term, 30)) == 30
