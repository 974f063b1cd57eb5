import random
import tracemalloc

import pytest

from structout.errors import GrammarError, LimitError
from structout.pattern.terms import Term
from structout.syntax.gbnf import read_gbnf
from tests.support.grammars import accepts, mutants, read_or_refuse, rule_names

REGULAR = [
    ('root ::= root "/" seg | seg\nseg ::= [a-z]+\n', ["usr", "usr/local/bin"], ["", "/usr", "usr//bin"]),
    ('root ::= "start: " side ("~" side)?\nside ::= "left" | "right"', ["start: right~left"], ["start: left~"]),
    ('root ::= ([^@] | "@" [^@])* "@@" [0-9]+', ["@@1", "see a@b then @@42"], ["no marker", "x@@", "x@@1@@2"]),
    ('\ufeff# top\r\nroot ::= # why\r\n  "#" a-b\r\n  | (\r\n c_1.x )\r\na-b ::= "1"\rc_1.x ::=', ["#1", ""], ["#"]),
    (r'root ::= "\x41\u00e9\U0001F600\ud83d\ude00\n\t\"\\\[\0"', ['Aé😀😀\n\t"\\[\0'], ["A"]),
    (r"root ::= [-a\]\\x-z^] [^\x00-\x1Fα-ω] [+-] .", ["-a+\n", "]水-😀", "\\ +.", "y^++"], ["b a+", "aλ+a", "aa,a"]),
    (r"root ::= [a\-c] | [] | [^] [^]", ["-", "c", "\n\n"], ["b", ""]),
    ('root ::= "a"{2} "b"{ 1, } "c"{0 , 2} "d"{,1} "e"{1, -1}', ["aabe", "aabbccdee"], ["abe", "aabccce", "aab"]),
    ('root ::= "ab"+? | | "c"{1000000000}', ["", "abab"], ["abb", "c"]),
    (r'root ::= Regex("^\\d.b") "!"', ["1\nb!", '1"b!'], ["1b!", "x1ab!"]),
    ('root ::= Regex( "a[^b]" , json_string=true, flags="i")', ["Ac"], ['a"', "a\\", "a\n", "aB"]),
    ('root ::= Substring("ab", "c", "d")', ["", "abc", "cd"], ["b", "abd"]),
    ('root ::= a "b"\na ::= "a" (=("b"))', ["ab"], ["a", "abb"]),
]
JSON = r"""
root   ::= value
value  ::= object | array | string | number | "true" | "false" | "null"
object ::= "{" ws (string ":" ws value ("," ws string ":" ws value)*)? "}"
array  ::= "[" ws (value ("," ws value)*)? "]"
string ::= "\"" ([^"\\\x7F\x00-\x1F] | "\\" (["\\bfnrt] | "u" [0-9a-fA-F]{4}))* "\""
number ::= "-"? ("0" | [1-9] [0-9]{0,15}) ("." [0-9]+)?
ws     ::= | " " | "\n" [ \t]{0,20}
"""


@pytest.mark.parametrize(("text", "good", "bad"), REGULAR)
def test_a_regular_grammar_is_one_term(text, good, bad):
    expr = read_gbnf(text)
    assert isinstance(expr, Term)
    assert [sample for sample in good + bad if accepts(expr, sample)] == good


def test_only_recursive_rules_keep_their_names():
    expr = read_gbnf(JSON)
    assert rule_names(expr) == ["array", "object", "value"]
    assert accepts(expr, '{"a": [1.5, {"b\\n": null}, []]}')
    assert not accepts(expr, '{"a": [1.5}')


def test_what_xgrammar_prints_is_read():
    import xgrammar

    schema = {"type": "array", "items": {"type": "string", "maxLength": 3}, "minItems": 2}
    for grammar in (xgrammar.Grammar.builtin_json_grammar(), xgrammar.Grammar.from_json_schema(schema)):
        expr = read_gbnf(str(grammar))
        assert accepts(expr, '["a", "bcd"]')
        assert not accepts(expr, '["a", "bcd",]')


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "no rule named 'root'"),
        ('start: "a"', "line 1, column 1: expected a rule such as 'name ::= ...', not 'start'"),
        ('root ::= "a"\n  missing', "line 2, column 3: 'missing' is used but not defined"),
        ('root ::= "a"\nroot ::= "b"', "line 2, column 1: 'root' is defined twice"),
        ('root ::= "a', 'column 10: this " is never closed'),
        ("root ::= [a", "column 10: this [ is never closed"),
        ('root ::= ("a"\nb ::= "b"', "line 1, column 10: this ( is never closed"),
        ('root ::= "a")', "column 13: expected a rule"),
        ("root ::= 'a'", "text goes in double quotes"),
        ("root ::= *", "expected text, a class, a name or a group, not '*'"),
        ("root ::= [z-a]", "out of order"),
        ('root ::= "a"{3,2}', "out of order"),
        (f'root ::= "a"{{{"9" * 5000}}}', "too large"),
        (r"root ::= [\d]", r"\d is not an escape"),
        (r'root ::= "\u12"', r"\u is not an escape"),
        (r'root ::= "\UFFFFFFFF"', "past the end of Unicode"),
        (r'root ::= "\ud800"', "lone surrogate"),
        ("root ::= <think>", "token references are not supported"),
        ('root ::= TagDispatch(("a", b))', "macros for structural tags are not supported"),
        ('root ::= Regex("a", other=1)', "does not take these arguments"),
        ('root ::= Regex("(a")', "line 1, column 10: "),
        ('root ::= Regex("a"', "expected an argument"),
        ('root[max_tokens=3] ::= "a"', "rule attributes are not supported"),
        ('root ::= "a" root', "no text"),
        ("root ::= []", "no text"),
    ],
    ids=lambda value: value[:30],
)
def test_errors_give_the_place_and_the_cause(text, message):
    with pytest.raises(GrammarError) as caught:
        read_gbnf(text)
    assert message in str(caught.value)


@pytest.mark.parametrize("body", ["(" * 50_000 + '"a"' + ")" * 50_000, "root" + "{2,3}" * 50_000], ids=["(", "{"])
def test_deep_nesting_is_past_a_limit(body):
    with pytest.raises(LimitError) as caught:
        read_gbnf(f"root ::= {body}")
    assert caught.value.limit == "depth"


@pytest.mark.parametrize("innermost", ['"z"', '"[" root "]"'])
def test_the_deepest_nesting_allowed_is_read(innermost):
    expr = read_gbnf("root ::= " + '("a" | "b"? ' * 128 + innermost + ' "c")?' * 128)
    assert accepts(expr, "bbacc")
    assert not accepts(expr, "bbac")


@pytest.mark.parametrize("text", ["#\n" * 200_000, "a." * 200_000, 'root ::= "' + "\\n" * 200_000], ids=["#", ".", "n"])
def test_a_long_token_takes_little_memory(text):
    tracemalloc.start()
    assert read_or_refuse(read_gbnf, text) is None
    _, peak = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert peak < 4 << 20


def test_mutants_are_read_or_refused():
    pieces = [*'()[]{}|*+?"\\^-.,#\n<0\ud800é', "::=", "root", "{2,1}", "\\x", "\\u", "(=", "[]"]
    texts = mutants(random.Random(0), [JSON, *(text for text, _, _ in REGULAR)], pieces, 1500)
    assert 200 < sum(read_or_refuse(read_gbnf, text) is not None for text in texts) < 1300
