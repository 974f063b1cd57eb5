import itertools
import json
import random

import pytest
import xgrammar

from structout.errors import GrammarError, LimitError
from structout.specs import StructuralTag
from structout.syntax.expr import Rule, walk
from tests.support.layouts import language, syntax_of, vocabulary

TEXT = {"type": "any_text"}
POINT = {"type": "object", "properties": {"x": {"type": "integer"}}, "required": ["x"], "additionalProperties": False}


def const(value):
    return {"type": "const_string", "value": value}


def token(name):
    return {"type": "token", "token": name}


def schema(json_schema, **fields):
    return {"type": "json_schema", "json_schema": json_schema, **fields}


def tag(begin, content, end):
    return {"type": "tag", "begin": begin, "content": content, "end": end}


def sequence(*elements):
    return {"type": "sequence", "elements": list(elements)}


def triggered(triggers, *tags, **fields):
    return {"type": "triggered_tags", "triggers": triggers, "tags": list(tags), **fields}


def spec(format, **options):
    return StructuralTag({"type": "structural_tag", "format": format}, **options)


def xgrammar_language(structural_tag):
    info = xgrammar.TokenizerInfo([b"a", b"<eos>"], stop_token_ids=[1])
    compiled = xgrammar.GrammarCompiler(info, max_threads=1).compile_structural_tag(structural_tag)
    matcher = xgrammar.GrammarMatcher(compiled)

    def allows(text):
        matcher.reset()
        return matcher.accept_string(text) and matcher.is_completed()

    return allows


def random_format(rng, depth):
    """A format over the letters a, b and c, whose markers overlap with one another in every way."""

    def word():
        return "".join(rng.choices("abc", k=rng.randint(1, 2)))

    def inner():
        return random_format(rng, depth - 1)

    def some_tag(start=""):
        return tag(start + rng.choice(["", word()]), inner(), rng.choice([word(), [word(), word()]]))

    def switches():
        return {"at_least_one": rng.random() < 0.5, "stop_after_first": rng.random() < 0.5}

    triggers = rng.choice([["a"], ["ab"], ["aa"], ["aba"], ["ab", "ba"], ["ab", "ac"]])
    excludes = rng.choice([[], [], ["cc"], ["bc"]])
    leaves = [
        lambda: const(word()),
        lambda: {"type": "regex", "pattern": rng.choice(["a+", "[bc]?", "(ab|c){1,2}"])},
        lambda: TEXT | {"excludes": excludes},
        lambda: TEXT | {"max_chars": rng.randint(0, 2)},
    ]
    branches = [
        some_tag,
        lambda: {"type": rng.choice(["sequence", "or"]), "elements": [inner(), inner()]},
        lambda: {"type": rng.choice(["optional", "star", "plus"]), "content": inner()},
        lambda: {"type": "repeat", "min": rng.randint(0, 2), "max": rng.choice([2, -1]), "content": inner()},
        lambda: triggered(triggers, *map(some_tag, triggers), excludes=excludes, **switches()),
        lambda: {"type": "tags_with_separator", "tags": [some_tag(), some_tag()], "separator": word(), **switches()},
        lambda: {
            "type": "dispatch",
            "rules": [[trigger, inner()] for trigger in triggers],
            "loop": rng.random() < 0.5,
            "excludes": excludes,
        },
    ]
    return rng.choice(branches if depth == 2 else leaves + branches if depth else leaves)()


SHORT_TEXTS = ["".join(letters) for size in range(6) for letters in itertools.product("abc", repeat=size)]


@pytest.mark.parametrize("seed", range(80))
def test_every_short_text_gets_xgrammars_verdict(seed):
    ours = spec(random_format(random.Random(seed), 2))
    allows, theirs = language(ours), xgrammar_language(ours.text)
    assert [text for text in SHORT_TEXTS if allows(text) != theirs(text)] == []


CALLS = {
    "": True,
    "no call, <fun": True,
    'a <f=p>{"x": 1}</f> b <f=q>"</f>"</f>': True,
    '<<f=p>{"x":1}</f>': True,
    "<f=p>{}</f>": False,
    '<f=p>{"x": 1}': False,
    '<f=r>{"x": 1}</f>': False,
    "<f=": False,
}


def test_every_way_to_write_a_tag_gives_xgrammars_language():
    structures = [("<f=p>", POINT), ("<f=q>", {"type": "string"})]
    format = triggered(["<f="], *(tag(begin, schema(value), "</f>") for begin, value in structures))
    whole = {"type": "structural_tag", "format": format}
    legacy = {"structures": [{"begin": b, "schema": s, "end": "</f>"} for b, s in structures], "triggers": ["<f="]}
    sources = whole, json.dumps(whole), format, legacy, xgrammar.StructuralTag.model_validate(whole)
    for allows in xgrammar_language(whole), *(language(StructuralTag(source)) for source in sources):
        assert {text: allows(text) for text in CALLS} == CALLS


@pytest.mark.parametrize("model", ["llama", "qwen_3", "kimi", "deepseek_r1", "deepseek_v3_1", "harmony", "exaone"])
def test_xgrammars_own_tool_formats_are_read_without_rules(model):
    tools = [{"type": "function", "function": {"name": "p", "parameters": POINT}}]
    root = syntax_of(xgrammar.get_model_structural_tag(model, tools)).root
    assert not any(isinstance(expr, Rule) for expr in walk(root))


def test_schemas_are_enforced_in_full():
    pair = {"properties": {"a": {}, "b": {}}, "required": ["a", "b"], "type": "object"}
    allows = language(spec(schema(pair, any_order=True, max_whitespace_cnt=1), closed=True))
    assert allows('{"b": 1, "a": 2}')
    assert not any(map(allows, ['{"b": 1, "b": 2}', '{"b":  1, "a": 2}', '{"a": 1, "b": 2, "c": 3}']))


@pytest.mark.parametrize(("syntax", "grammar"), [("ebnf", 'root ::= "x"+'), ("lark", 'start: "x"+')])
def test_a_grammar_is_embedded(syntax, grammar):
    allows = language(spec(tag("[", {"type": "grammar", "grammar": grammar, "syntax": syntax}, "]")))
    assert (allows("[xx]"), allows("[]")) == (True, False)


SPECIALS = vocabulary("<c>", "</c>", "<unused>")


@pytest.mark.parametrize(
    "format",
    [
        triggered(["<c>"], tag("<c>\n", TEXT, "</c>")),
        triggered(["<c>\n"], tag("<c>\n", TEXT, "</c>")),
        {
            "type": "token_triggered_tags",
            "trigger_tokens": [257],
            "tags": [tag(token("<c>"), sequence(const("\n"), {"type": "any_tokens"}), token(258))],
        },
        {"type": "token_dispatch", "rules": [["<c>", sequence(const("\n"), TEXT, token("</c>"))]]},
    ],
)
def test_a_special_token_is_itself_and_never_its_spelling(format):
    allows = language(spec(format), SPECIALS)
    assert allows("a «<c>»\nb«</c>» <unused> «<c>»\n«</c>»")
    assert allows("«<unused>»«<c>»\na«<unused>»«</c>»")
    refused = ["<c>\nb</c>", "«<c>»\nb</c>«</c>»", "«<c>»b«</c>»", "«<c>»\n"]
    assert not any(map(allows, refused))


def test_a_trigger_may_stop_inside_a_special_tokens_name_or_start_before_it():
    allows = language(
        spec(triggered(["<", "!</c"], tag("<c>", const("1"), ""), tag("!</c>", const("2"), ""))), SPECIALS
    )
    assert allows("a«<c>»1b!«</c>»2")
    assert not any(map(allows, ["a<", "b«</c>»2"]))


def test_the_text_ends_in_front_of_a_stop_token():
    calls = {"type": "tags_with_separator", "separator": ",", "tags": [tag("a", TEXT, ";"), tag("b", TEXT, "<eos>")]}
    allows = language(spec(calls))
    assert all(map(allows, ["", "a;", "a;,a;", "a;,bx", "b"]))
    assert not any(map(allows, ["a", "a;,", "b«<eos>»"]))
    with pytest.raises(GrammarError, match="after one of the model's stop tokens"):
        syntax_of(spec(const("a<eos>b")))


@pytest.mark.parametrize(
    ("format", "pointer"),
    [
        ({"type": "nonsense"}, "/type"),
        ({"value": "a"}, ""),
        (const(1), "/value"),
        (const("\ud800"), "/value"),
        (TEXT | {"exclude": ["a"]}, "/exclude"),
        (TEXT | {"excludes": [""]}, "/excludes/0"),
        (TEXT | {"max_tokens": -5}, "/max_tokens"),
        (token(999), "/token"),
        (token("<missing>"), "/token"),
        (schema(POINT, style="yaml"), "/style"),
        (schema(POINT, excludes=["x"]), "/json_schema"),
        (sequence(), "/elements"),
        (
            sequence(TEXT, schema({"properties": {"a": {"pattern": r"(a)\1"}}})),
            "/elements/1/json_schema/properties/a/pattern",
        ),
        (schema(False), "/json_schema"),
        ({"type": "regex", "pattern": "("}, "/pattern"),
        ({"type": "regex", "pattern": "[^\\s\\S]"}, "/pattern"),
        ({"type": "grammar", "grammar": "root ::= missing"}, "/grammar"),
        ({"type": "repeat", "min": 2, "max": 1, "content": TEXT}, "/max"),
        (tag("a", TEXT, []), "/end"),
        (triggered(["x"], tag("a", TEXT, "b")), "/tags/0/begin"),
        (triggered(["a", "ab"], tag("ab", TEXT, "b")), "/tags/0/begin"),
        ({"type": "dispatch", "rules": [["a"]]}, "/rules/0"),
    ],
)
def test_what_cannot_be_kept_exact_is_refused_with_its_pointer(format, pointer):
    with pytest.raises(GrammarError) as raised:
        syntax_of(spec(format))
    assert raised.value.pointer == "/format" + pointer


def test_what_is_not_enforced_is_reported_with_its_pointer():
    syntax = syntax_of(spec(tag("a", schema({"pattern": r"(a)\1"}), "b"), strict=False))
    assert [entry.pointer for entry in syntax.unenforced] == ["/format/content/json_schema/pattern"]


def test_depth_is_limited():
    format = TEXT
    for _ in range(200):
        format = tag("a", format, "b")
    with pytest.raises(LimitError, match="depth"):
        syntax_of(spec(format))
