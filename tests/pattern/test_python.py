"""A compiled pattern means what it does to `re`, which is the judge here."""

import re
import warnings
from itertools import product

import pytest

import structout
from structout.pattern.automaton import matches
from structout.pattern.classes import cased_letters
from structout.pattern.dialects import parse_python

CHARS = "aAkKsi:[]_-0 \n\r\x1c\x85\xa0\ufeff\u2028é\u0663²\u212a\u017f\u0130\u0131ß日😀"
TEXTS = ["", *CHARS, *map("".join, product(CHARS, repeat=2))]
PATTERNS = [
    *(r"\W", r"[^\d]", r"\S", r"\D", r"\w+", r"\d", r"\s", r"[^\W\d]", r"[\S]\s", r"[^\s\w]", ".", "..", "a{,}"),
    *(r"a$\n?", r"a\Z\n?", r"\n?^a", r".\b.", r".\B.", r"\B", r"\b.?", r"(?<!\w).(?!\d).?", "a # note\n k"),
    *("[a-z]", "[^k]", "[^a-z]s", "i", "ß", "(?i:k)s", r"(?a:\w)\w", r"(?u:\w)\w"),
    *("[[:alpha:]]", "[]a]", "[^]]", "[a&&k]", r"\ud83d\ude00|a", r"[^\ud800]"),
]


@pytest.mark.parametrize("flags", [0, re.I, re.A, re.I | re.A, re.M | re.S | re.X])
def test_it_takes_what_re_takes(flags):
    for pattern in PATTERNS:
        with warnings.catch_warnings(action="ignore", category=FutureWarning):
            compiled = re.compile(pattern, flags)
        term = parse_python(compiled.pattern, compiled.flags)
        assert [text for text in TEXTS if matches(term, text) != bool(compiled.fullmatch(text))] == [], pattern


@pytest.mark.parametrize("pattern", ["(?i)[^a-zà-ÿ]", "(?i)[α-ω]", "(?i)[ǅµ]", "(?i)[а-я]"])
def test_cases_are_those_of_re(pattern):
    term = parse_python(pattern, re.U)
    assert [letter for letter in cased_letters() if matches(term, letter)] == re.findall(pattern, cased_letters())


def test_only_a_compiled_pattern_is_pythons():
    assert not structout.compile(re.compile(r"\W")).matches("é")
    assert structout.compile(structout.Regex(r"\W")).matches("é")


@pytest.mark.parametrize("spec", [lambda: re.compile("a\ud800"), lambda: structout.Choice(["a", "\udc00"])])
def test_a_lone_surrogate_is_refused(spec):
    with pytest.raises(structout.GrammarError, match="half of a surrogate pair"):
        structout.compile(spec())


def test_an_escaped_lone_surrogate_is_never_written():
    grammar = structout.compile(re.compile(r"\ud800x|(?i:[\udc00-\udfff])|y"))
    assert grammar.matcher().allowed_tokens() == [ord("y")]
    with pytest.raises(structout.GrammarError, match="no text"):
        structout.compile(structout.Regex(r"\udfff+"))
