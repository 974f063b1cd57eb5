import random
import re

import pytest

from structout.errors import GrammarError, LimitError
from structout.limits import Limits
from structout.meter import Meter
from structout.pattern.automaton import edges, matches
from structout.pattern.dialects import parse_python
from structout.pattern.parse import parse_search, parse_whole
from structout.pattern.search import is_live, shortest
from structout.pattern.terms import ANYTHING, NOTHING, literal, words
from tests.support.grammars import mutants, read_or_refuse

WHOLE = [
    ("[^α-ω]{1,12}", ["plain text", "привет", "水"], ["λ", "abcδ"]),
    ("(|un|re)do", ["do", "undo", "redo"], ["", "un", "unredo"]),
    ("Q: [a-z]+\n\nA: (yes|no)", ["Q: ready\n\nA: yes"], ["Q: ready\nA: yes"]),
    ("𓆣{1,2}[0-9]", ["𓆣4", "𓆣𓆣0"], ["4", "\ufffd4", "𓆣"]),
    ("a|ab|c+?", ["a", "ab", "cc"], ["b"]),
    (r"\d\w", ["1_"], ["٣a", "1é"]),
    (r"\s", [" ", "\v", "\xa0", "\u2003", "\ufeff"], ["\x85", "\x1c", "\u200b"]),
    (r"(?a)\s\S", [" \xa0"], ["\xa0a"]),
    (".", ["a", "😀", "\x85"], ["\n", "\r", "\u2028", "\u2029"]),
    (r"\x41\u00e9\ud83d\ude00\u{1F600}\U0001F600\x{41}\cJ\0\101\N{BULLET}", ["Aé😀😀😀A\n\0A•"], [""]),
    (r"[\ud83d\ude00-\ud83d\ude02]|\ud83d", ["😁"], ["😃", "\ud83d"]),
    (r"\p{Lu}\P{L}\p{Script=Greek}[^\p{N}a]\pL", ["É1λb水"], ["é1λb水", "Éaλb水", "É1ab水", "É1λ٣水"]),
    (r"\-\_\/\:a{b}]{", ["-_/:a{b}]{"], [""]),
    (r"[\w-.][.-\d][a-][\b]", ["--a\b", ".5-\b"], ["/.a\b", "a/a\b"]),
    ("[^]x|y[]", ["\nx"], ["y", "y]"]),
    ("[]a][^]][^][]", ["]ab"], ["a]b", "ab["]),
    ("[[:alpha:]_][[:^digit:]][[]", ["a-["], ["a1[", ":-["]),
    ("a{,2}b{2,}c{0}", ["bb", "aabbb"], ["aaabb", "bbc"]),
    ("(?<one>a)(?P<two>b)(?#c)+", ["abb"], ["abab"]),
    ("a(?i:b(?-i:c))d", ["aBcd"], ["ABcd", "aBCd", "aBcD"]),
    ("(?i)\u13a0", ["\u13a0", "\uab70"], ["\u13a1"]),  # Cherokee alone folds to its capitals.
    ("(a(?i)b|c)d", ["aBd", "Cd"], ["Abd", "cD"]),
    (r"(?i)[^k]σ\W", ["aΣ-", "aς\u212a"], ["Kσ-", "\u212aσ-", "aσk"]),
    ("(?ia)ké", ["Ké"], ["\u212aé", "kÉ"]),
    ("(?x) ab + # more\n [ #] \\  c", ["abb# c", "ab  c"], ["abab# c"]),
    ("(?m)a$\n^b", ["a\nb"], ["ab"]),
    (r"\Aa\z|b\Z", ["a", "b"], ["Aaz", "b\n"]),
    ("<!--((?!-->).)*-->", ["<!---->", "<!--a--b--->"], ["<!--a-->b-->"]),
]
SEARCH = [
    ("b+", ["abc", "\nb\n"], ["ac"]),
    ("^a$|^b$", ["a", "b"], ["ab", "a\n", "\nb"]),
    ("(^|,)a(,|$)", ["a", "b,a,c"], ["ba", "b,ab"]),
    (r"\bcat\B", ["cats", "a-cat1"], ["cat", "scats", "caté"]),
    (r"^(\d{1,3}(\.|$)){4}$", ["1.2.3.4", "1.2.3.4."], ["1.2.3", "1.2.3.4.5"]),
    (r"^(\w+(,|$)){2,100000}$", ["a,b", "a,b,c,"], ["a", "a,,b"]),
    (r"^(?=.*[a-z])(?=.*\d)(?!.*\s).{4,}$", ["abc1"], ["abcd", "ab1", "ab 1"]),
    (r"^(?!\.)(?!.*\.\.)([\w'+\-\.]*)[\w+-]@([a-z\d][a-z\d\-]*\.)+[a-z]{2,}$", ["a.b@c.de"], [".a@c.de", "a..b@c.de"]),
    (r"^(?!^[-+.]*$)[+-]?0*\d*\.?\d*$", ["-1.5", ".5"], ["", "+.", "1e3"]),
    (r"^P(?!$)(\d+Y)?(\d+D)?(T(?=\d)(\d+H)?(\d+S)?)?$", ["P1Y", "PT1S"], ["P", "PT", "P1YT"]),
    ("^((?!admin|root|superuser|moderator|owner|maintainer).)*$", ["", "roo t"], ["groot", "xadminx"]),
    (r"^((?!-)[a-z-]{1,63}(?<!-)\.){1,127}[a-z]{2,}$", ["a-b.c.de"], ["-a.de", "a.b-.de"]),
    (r"^((?!xn--)[a-z-]+\.)+com$", ["xn-a.com", "axn--.com"], ["a.xn--b.com"]),
    (r"^([a-z]|-(?!-))+$", ["a-b-"], ["a--b"]),
    (r"^\S+(?<!\.json)$", ["a.js", "json"], ["a.json"]),
    ("(?<=ab)c|(?<=^|,)d", ["xabc", "d", ",d"], ["bc", "xd"]),
]


@pytest.mark.parametrize(("pattern", "good", "bad"), WHOLE)
def test_whole(pattern, good, bad):
    term = parse_whole(pattern)
    assert [text for text in good + bad if matches(term, text)] == good


@pytest.mark.parametrize(("pattern", "good", "bad"), SEARCH)
def test_search(pattern, good, bad):
    term = parse_search(pattern)
    assert [text for text in good + bad if matches(term, text)] == good


def test_flags():
    assert matches(parse_python("a . $ \\n ^ b", re.I | re.S | re.M | re.X | re.U), "A\n\nB")
    with pytest.raises(GrammarError, match="DEBUG"):
        parse_python("a", re.DEBUG)


def test_terms_are_small():
    assert parse_search(r"^a\.b c$") is literal("a.b c")
    assert parse_search("^ab$|^cd$") is parse_search("^(ab|cd)$") is words(["ab", "cd"])
    assert parse_search(".*") is parse_search("") is parse_search("^a*") is ANYTHING
    assert parse_search("a^") is parse_search("$a") is NOTHING
    assert parse_search(r"^(?!-)[a-z-]{1,63}(?<!-)$").plain
    assert parse_search(r"(?m)^($\W){1,40}$").plain


def test_a_long_row_of_assertions_is_a_shallow_term():
    term = parse_whole(r"abcdefghijklmnopqrstuvwxyz?\b-" * 200)
    assert term.plain
    assert term.depth < 50
    assert shortest(term) == "abcdefghijklmnopqrstuvwxy-" * 200


def test_huge_counts_cost_nothing():
    with Meter(Limits(work=10_000)):
        term = parse_whole("(" * 40 + "a" + "{2,999999999999}b)" * 40 + ".*")
        assert is_live(term)
        assert not matches(term, "aab")


@pytest.mark.parametrize(
    ("pattern", "message"),
    [
        (r"(a)\1", "a backreference at offset 3"),
        (r"(?<x>a)\k<x>", "a backreference at offset 7"),
        ("(?P<x>a)(?P=x)", "a backreference at offset 8"),
        ("ab++", "a possessive quantifier at offset 2"),
        ("a(?>b)", "an atomic group at offset 1"),
        ("(a)(?(1)b)", "a conditional group at offset 3"),
        ("(?R)", "the group '(?R' at offset 0"),
        ("a(?g)", "the flag 'g' at offset 1"),
        (r"\Qa\E", r"the escape \Q in this form at offset 0"),
        (r"a\u12", r"the escape \u in this form at offset 1"),
        (r"a\b.(?<=x+)", "a lookbehind at offset 4"),
        ("x((?!abc).){1,500}y", "a repeat at offset 1"),
        ("a(b", "a ( with no ) at offset 1"),
        ("a)", "a ) with no ( at offset 1"),
        ("a[b-", "a [ with no ] at offset 1"),
        ("a[bz-a]", "a range whose ends are out of order at offset 3"),
        ("a{2,1}", "a count whose bounds are out of order at offset 1"),
        ("a{" + "9" * 5000 + "}", "a count of more than 40 digits"),
        ("a**", "nothing to repeat at offset 2"),
        ("|{2}", "nothing to repeat at offset 1"),
        ("a\\", "a backslash with nothing after it at offset 1"),
        ("(?#", "a comment with no )"),
        (r"\p{Klingon}", "an unknown Unicode property {Klingon} at offset 0"),
        (r"\p{inf}", "an unknown Unicode property"),
        (r"\u{110000}", "an escape that names no character"),
        (r"\N{NO SUCH}", "an escape that names no character"),
    ],
    ids=lambda value: value[:24],
)
def test_refusals_name_the_construct_and_its_offset(pattern, message):
    with pytest.raises(GrammarError) as caught:
        parse_whole(pattern)
    assert message in str(caught.value)


@pytest.mark.parametrize(
    ("pattern", "limit"),
    [
        ("a" * 100_001, "regex_size"),
        ("(" * 50_000, "depth"),
        ("^" + "a?" * 20_000 + r"\b", "work"),
        ("".join(f"(?=.*{i})" for i in range(2000)), "work"),
    ],
    ids=["size", "depth", "boundary", "lookaheads"],
)
def test_limits(pattern, limit):
    with Meter(Limits(work=300_000)), pytest.raises(LimitError) as caught:
        parse_search(pattern)
    assert caught.value.limit == limit


def test_a_long_count_that_is_never_closed_is_text():
    assert parse_whole("{" + "1" * 99_999) is literal("{" + "1" * 99_999)


def test_the_deepest_regex_allowed_can_be_followed():
    term = parse_whole("(a|b?" * 128 + "z" + "c)+" * 128)
    assert len(edges(term)) == 3
    assert matches(term, shortest(term))
    assert not matches(term, "zc")


def test_mutants_are_read_or_refused():
    pieces = [*"()[]{}|*+?\\^$-.,#<=!:0upN\ud800é ", "(?", "(?<!", "(?=", "{2,1}", "{9}", "\\b", "(?x)", "(?i)"]
    texts = mutants(random.Random(0), [pattern for pattern, _, _ in WHOLE + SEARCH], pieces, 1200)
    assert 200 < sum(read_or_refuse(parse_search, text) is not None for text in texts) < 1100
