import random
import re

import lark
import pytest

import structout
from structout.errors import GrammarError, LimitError
from structout.syntax.expr import Terminal, walk
from structout.syntax.lark import read_lark
from tests.support.grammars import lark_accepts, mutants, read_or_refuse, recognizer_of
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
    # A terminal ends where `re.match` ends it, which is not always at its longest match.
    ('start: /a|ab/ "c"', ["ac"], ["abc"]),
    ('start: A "c"\nA: "a" | "ab"', ["ac", "abc"], ["c"]),
    ('start: A "b"\nA: "a" | "ab"', ["abb"], ["ab"]),
    ('start: ("a" | "ab") "b"', ["ab", "abb"], ["a"]),
    ('start: NUMBER ("e" | "." | "e+")\n%import common.NUMBER', ["1e", "1.e", "1..", "1e+", "1e1."], ["1."]),
    ('start: A\nA: /a|b/ "c"', ["a", "bc"], ["ac"]),
    ('start: /_.*_/ (" " | "\\n") /_.*_/', ["_a_\n_b_"], ["_a_ _b_"]),
    ('start: "x" /\\bb/\n%ignore " "', ["x b"], ["xb"]),
    ('start: (/^a/ | "b")+', ["ab", "b"], ["ba", "aa"]),
    ('start: /a$/ ("\\n" | "b")?', ["a", "a\n"], ["ab"]),
    ('start: /(?!if\\b)\\w+/ "="\n%ignore " "', ["iffy=", "é ="], ["if=", "if ="]),
    ("start: /[a-z]+/i /./", ["aB1"], ["aı", "a\u212a"]),
    ("start: /\\d\\s/", ["٣\x1c"], ["1\ufeff"]),
    (r'start: /[^\\"]\x2e/', ["\\x"], ['"x']),
    (r'start: "\begin" "\end"', [r"\begin\end"], ["\begin\\end"]),
    ('start: pair{list{"a"}, B}\npair{x, y}: x ":" y\nlist{x}: x | "(" list{x}+ ")"\nB: "b"', ["(a(a)):b"], ["b:a"]),
    ('start: twice{maybe, "a"}\ntwice{f, x}: f{x} f{x} "."\nmaybe{x}: x | "-"', ["a-.", "aa."], ["a."]),
    ("start: STRING+\n%import python.STRING", ["r'a\\'b'", "'a'\"b\""], ["'a", "'" * 3 + "a" + "'" * 3]),
    ('start: name_list\n%import lark (name_list, name)\n%extend name: "?"', ["(a,B,?)"], ["()", "(a, B)"]),
    ("start: /a  b # spaced\n c/x", ["abc"], ["a b c"]),
    ("%import common.INT\n%import common.INT\nstart: INT", ["12"], ["-1"]),
]
COMMON = [
    *("DIGIT", "HEXDIGIT", "INT", "SIGNED_INT", "DECIMAL", "FLOAT", "SIGNED_FLOAT", "NUMBER", "SIGNED_NUMBER"),
    *("ESCAPED_STRING", "LCASE_LETTER", "UCASE_LETTER", "LETTER", "WORD", "CNAME", "WS_INLINE", "WS", "CR", "LF"),
    *("NEWLINE", "SH_COMMENT", "CPP_COMMENT", "C_COMMENT", "SQL_COMMENT"),
]


@pytest.mark.parametrize(("text", "good", "bad"), CASES)
def test_a_grammar_means_what_it_does_to_lark(text, good, bad):
    accepts, parser = recognizer_of(read_lark(text)), lark.Lark(text)
    assert [sample for sample in good + bad if lark_accepts(parser, sample)] == good
    assert [sample for sample in good + bad if accepts(sample)] == good


def test_a_list_of_words_is_one_terminal():
    words = " | ".join(f'"w{number}"' for number in range(3000))
    for text in f'start: ({words})+\n%ignore " "', f'start: W+\nW: {words}\n%ignore " "':
        grammar = read_lark(text)
        assert sum(isinstance(expr, Terminal) for expr in walk(grammar)) == 2
        assert recognizer_of(grammar)("w1 w2999w12")


def test_a_count_is_not_unrolled():
    accepts = recognizer_of(read_lark('start: /[a-z]{2,1000000}/ /"[^"]{0,1000000}"/ "b"~2..1000000'))
    assert [accepts(text) for text in ('ab""bb', 'a""bb', 'ab""b')] == [True, False, False]


@pytest.mark.parametrize("name", COMMON)
def test_the_common_terminals_are_larks(name):
    text, rng = f"start: {name}\n%import common.{name}", random.Random(name)
    grammar, theirs = read_lark(text), re.compile(lark.Lark(text).get_terminal(name).pattern.to_regexp())
    (terminal,) = (expr for expr in walk(grammar) if isinstance(expr, Terminal))
    accepts, drawn = recognizer_of(grammar), [draw(terminal.body, rng) for _ in range(30)]
    for sample in drawn + list(mutants(rng, drawn, '1.e+-"\\*/\n\r _aG', 200)):
        assert accepts(sample) == bool((found := theirs.match(sample)) and found[0] == sample), sample


@pytest.mark.parametrize("text", ["start: /a+/ /a/", 'start: /.+/ "END"', 'start: /a(?=b)/ "c"', "start: /(?<=a)b/"])
def test_a_grammar_whose_lexer_leaves_it_no_text_is_refused(text):
    with pytest.raises(GrammarError, match="no text: a terminal always takes what the next one needs"):
        structout.compile(structout.Lark(text))


@pytest.mark.parametrize("path", [".secret.X", "secret.X", "..secret.X", "common.sub.X"])
def test_an_import_reads_no_file_but_larks_own(path, tmp_path, monkeypatch):
    (tmp_path / "secret.lark").write_text('X: "x"\n')
    monkeypatch.chdir(tmp_path)
    with pytest.raises(GrammarError, match="only Lark's own grammars"):
        read_lark(f"start: X\n%import {path}")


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
        ('start: A\nA: "a" A?', "line 2, column 8: the terminal 'A' uses itself"),
        ('start: list{"a", "b"}\nlist{x}: x', "column 8: 'list' takes 1 arguments, not 2"),
        ('start: t{"a"}\nt{x}: x{"b"}', "line 2, column 7: 'x' is used as a template"),
        ("start: /[a-z]+(?<!ing)/", "lookbehind at offset 6 that cannot be enforced"),
        ('start[often]: "a"', "column 7: 'often' is no attribute"),
        ('start[max_tokens=0]: "a"', "a number of tokens, 1 or more"),
        ('start[lazy]: a\na: "a"', "a terminal cannot use the rule 'a'"),
        ('start[suffix="."]: /a(?!b)/', "a lookaround cannot be combined"),
        ("start: a::0x0", "rules with parameters"),
        ("start: <|end|>", "token references are not supported here"),
        ('start: "a" & "b"', "& works only in a terminal"),
        ('start: %regex {"substring": "a"}', "%regex takes one of"),
        ("%import common.NAME", "'common' has no terminal or rule 'NAME'"),
        ("start: suite\n%import python.suite", "needs _INDENT, which comes from a custom lexer"),
        ("%declare INDENT", "%declare is not supported: its terminals come from a custom lexer"),
        ('%llguidance {"allow_invalid_utf8": true}', "'allow_invalid_utf8' of %llguidance is not supported"),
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
    assert recognizer_of(read_lark("start: " + '["a" | "b" ' * 128 + ' "c"]' * 128))("bbacc")
    with pytest.raises(LimitError) as caught:
        read_lark("start: " + "([" * 25_000)
    assert caught.value.limit == "depth"


@pytest.mark.parametrize(
    "text",
    [
        'start: t{"a"}\nt{x}: x | t{t{x}}',
        "start: A40\nA0: /a/\n" + "".join(f"A{n + 1}: A{n} A{n}\n" for n in range(40)),
    ],
    ids=["template", "terminal"],
)
def test_what_grows_without_end_meets_a_limit(text):
    with pytest.raises(LimitError):
        read_lark(text)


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
        "[lazy]",
        "&",
    ]
    texts = mutants(random.Random(0), [text for text, _, _ in CASES], pieces, 1000)
    assert 100 < sum(read_or_refuse(read_lark, text) is not None for text in texts) < 900
