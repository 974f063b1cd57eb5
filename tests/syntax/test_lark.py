import random
import re

import lark
import pytest

from structout.errors import GrammarError, LimitError
from structout.pattern.automaton import matches
from structout.pattern.terms import Term, concat, literal, repeat, words
from structout.syntax.lark import read_lark
from tests.support.grammars import accepts, mutants, read_or_refuse, rule_names
from tests.support.terms import draw

CALCULATOR = r"""
// Sums and products.
?start: sum | NAME "=" sum -> assign
?sum: product
    | sum "+" product   -> add

    # Between the options.
    | sum "-" product   -> sub
!product.2: atom | product "*" atom
atom: NUMBER | "-" atom | NAME | "(" sum ")"
%import common.CNAME -> NAME
%import common (NUMBER, WS_INLINE)
%ignore WS_INLINE
"""
CASES = [
    (CALCULATOR, ["1", " a = -(1.5e3 + b) * 2 ", "((1))"], ["", "1 +", "(1", "1 . 5", "1\n"]),
    ('start: "#" shade | "//" shade\nshade: "fff" | "000"\n', ["#fff", "//000"], ["", "fff", "#"]),
    ('start: "sélect"i /a.b\\/c/is', ["SÉLecTA\nB/c"], ["selecta.b/c"]),
    ('start: ("a".."c")~2 "x" ~ 1..2 ["y" | "z"]', ["acx", "bbxxz"], ["adx", "abxxx", "abxyz", "ax"]),
    (r'start: "\x41\u00e9\n\"\\\d"', ['Aé\n"\\\\d'], ['Aé\n"\\d']),
    ('start: AB _C\r\nAB.3: "a" B\r\nB: "b"\r\n_C: "c"\r\n%ignore " "\r\n%ignore /_+/', [" ab _c_"], ["a bc"]),
    ('start: "a" \\\n  "b" |\n', ["ab", ""], ["a"]),
    ('start: a B\na: "a"\nB: "b"\n%extend a: "x"\n%override B: "y"', ["ay", "xy"], ["ab"]),
    ("start: /a+/ /a?b/", ["ab", "aab"], ["b"]),
    ("start: /a  b # spaced\n c/x", ["abc"], ["a b c"]),
    ("%import common.INT\n%import common.INT\nstart: INT", ["12"], ["-1"]),
]
COMMON = [
    *("DIGIT", "HEXDIGIT", "INT", "SIGNED_INT", "DECIMAL", "FLOAT", "SIGNED_FLOAT", "NUMBER", "SIGNED_NUMBER"),
    *("ESCAPED_STRING", "LCASE_LETTER", "UCASE_LETTER", "LETTER", "WORD", "CNAME", "WS_INLINE", "WS", "CR", "LF"),
    *("NEWLINE", "SH_COMMENT", "CPP_COMMENT", "C_COMMENT", "SQL_COMMENT"),
]


def lark_accepts(parser, text):
    try:
        parser.parse(text)
    except lark.UnexpectedInput:
        return False
    return True


@pytest.mark.parametrize(("text", "good", "bad"), CASES)
def test_a_grammar_means_what_it_does_to_lark(text, good, bad):
    expr, parser = read_lark(text), lark.Lark(text, lexer="dynamic_complete")
    assert [sample for sample in good + bad if accepts(expr, sample)] == good
    assert [sample for sample in good + bad if lark_accepts(parser, sample)] == good


def test_only_recursive_rules_keep_their_names():
    assert rule_names(read_lark(CALCULATOR)) == ["atom", "product", "sum"]
    assert all(isinstance(read_lark(text), Term) for text, _, _ in CASES[1:])


def test_ignoring_does_not_break_up_a_list_of_words():
    spaces = repeat(literal(" "))
    assert read_lark('start: "a" | B | "c"\nB: "b"\n%ignore " "') is concat(spaces, words("abc"), spaces)


def test_llguidances_counts_and_names():
    term = read_lark('%llguidance {}\nstart: my-rule{2} "b"{1,} "c"{,1}\nmy-rule: "a"')
    assert [text for text in ["aab", "aabbc", "ab", "aabcc"] if matches(term, text)] == ["aab", "aabbc"]


@pytest.mark.parametrize("name", COMMON)
def test_the_common_terminals_are_larks(name):
    text, rng = f"start: {name}\n%import common.{name}", random.Random(name)
    term, theirs = read_lark(text), re.compile(lark.Lark(text).get_terminal(name).pattern.to_regexp())
    drawn = [draw(term, rng) for _ in range(30)]
    for sample in drawn + list(mutants(rng, drawn, '1.e+-"\\*/\n\r _aG', 200)):
        assert matches(term, sample) == bool((found := theirs.match(sample)) and found[0] == sample), sample


def test_json_goes_to_the_callback():
    term = read_lark('start: "<" %json {\n "const": "}#"\n} ">"', lambda schema: literal(schema["const"]))
    assert matches(term, "<}#>")


def test_an_error_in_json_keeps_its_pointer():
    def refuse(schema):
        raise GrammarError("no such type", "/type")

    with pytest.raises(GrammarError, match="line 2, column 4: in %json, no such type") as caught:
        read_lark('start: a\na: %json {"type": "strnig"}', refuse)
    assert caught.value.pointer == "/type"
    with pytest.raises(GrammarError, match="line 2, column 2: the schema of %json is not JSON"):
        read_lark("start: %json {\n type}", refuse)
    with pytest.raises(LimitError):
        read_lark("start: %json " + "[" * 50_000, refuse)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ('a: "a"', "no rule named 'start'"),
        ('root ::= "a"', "GBNF rules in a Lark grammar"),
        ("start: a", "line 1, column 8: 'a' is used but not defined"),
        ('start: "a"\nstart: "b"', "line 2, column 1: 'start' is defined twice"),
        ('start: "a"\n  "b"', "line 2, column 3: expected a new rule or '|'"),
        ('start: ["a")', "column 8: this [ is never closed"),
        ("start: /a", "column 8: this / is never closed"),
        ("start: /(a)\\1/", "column 8: the regex has a backreference at offset 3"),
        ("start: /a/l", "flag 'l'"),
        ('start: "ab".."z"', "one character"),
        ('start: "a"~3..2', "out of order"),
        (r'start: "\x4"', "hex digits"),
        ('start: A\nA: b\nb: "b"', "line 2, column 4: a terminal cannot use the rule 'b'"),
        ('start: list{"a"}', "templates are not supported"),
        ("list{x}: x", "templates are not supported"),
        ('start[stop="]"]: /.*/', "rule attributes are not supported"),
        ("start[max_tokens=5]: /.*/", "rule attributes are not supported"),
        ("start: a::0x0", "rules with parameters"),
        ("start: <|end|>", "token references"),
        ("start: A\nA: /a+/ & ~/aa/", "intersections"),
        ("%import python.NAME", "only the terminals of 'common'"),
        ("%import common.NAME", "no terminal 'NAME'"),
        ("%declare INDENT", "%declare is not supported"),
        ('%llguidance {"no_forcing": true}', "%llguidance is not supported"),
        ('%extend start: "a"', "defined above"),
        ("start: %json {}", "%json is not supported"),
        ("start: /(?=ab)ba/", "no text"),
    ],
)
def test_errors_give_the_place_and_the_cause(text, message):
    with pytest.raises(GrammarError) as caught:
        read_lark(text)
    assert message in str(caught.value)


def test_nesting_is_read_up_to_its_limit():
    assert matches(read_lark("start: " + '["a" | "b" ' * 128 + ' "c"]' * 128), "bbacc")
    with pytest.raises(LimitError) as caught:
        read_lark("start: " + "([" * 25_000)
    assert caught.value.limit == "depth"


def test_mutants_are_read_or_refused():
    pieces = [
        *'()[]{}|*+?"\\/~.,:#\n%_i0\ud800é',
        "..",
        "->",
        "start",
        "%ignore ",
        "%import ",
        "%json ",
        "%extend ",
        "A",
    ]
    texts = mutants(random.Random(0), [text for text, _, _ in CASES], pieces, 1500)
    assert 200 < sum(read_or_refuse(read_lark, text) is not None for text in texts) < 1300
