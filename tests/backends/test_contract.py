"""What every backend must do."""

import json
import random
from concurrent.futures import ThreadPoolExecutor

import pytest

from structout.backends import BACKENDS, load_backend
from structout.core.positions.recognizer import Recognizer
from structout.errors import GrammarError, LimitError
from structout.limits import Limits
from structout.meter import Meter
from structout.pattern.terms import ANYTHING, EMPTY, literal
from structout.specs import Choice, JsonSchema, Regex, StructuralTag
from structout.syntax.expr import Special, loop, sequence
from structout.tokenizer import Tokenizer
from structout.tools.spec import Tools
from tests.support import tokenizers
from tests.support.engines import accepts, allowed, awkward_tokenizer, compiled, follow, wander
from tests.support.schemas import random_schema

pytestmark = pytest.mark.parametrize("backend", BACKENDS)
TOKENIZER = awkward_tokenizer()
CALL, END_CALL, STOP = sorted(TOKENIZER.special_tokens)

TEXT, NULL, DIGIT = {"type": "string"}, {"type": "null"}, {"type": "integer", "minimum": 0, "maximum": 9}


def record(required="", closed=True, **keywords):
    properties = {"a": DIGIT, "ab": TEXT, "b": NULL, "c": {"type": "boolean"}, 'é"\n': DIGIT}
    schema = {"type": "object", "properties": properties, "required": list(required), **keywords}
    return {"additionalProperties": not closed} | schema


# llguidance and xgrammar must be exact on these.
COMMON = {
    "anything": {},
    "string": TEXT,
    "empty string": {**TEXT, "maxLength": 0},
    "lengths": {**TEXT, "minLength": 2, "maxLength": 4},
    "pattern": {**TEXT, "pattern": "^[a-cé\\n]+😀?$"},
    "unanchored pattern": {**TEXT, "pattern": 'a"b'},
    "pattern with lengths": {**TEXT, "pattern": "^(ab|é)+$", "minLength": 3, "maxLength": 5},
    "lookahead": {**TEXT, "pattern": "^(?=.*1)(?!.*aa)[a1/]{2,4}$"},
    "excluded words": {**TEXT, "not": {"enum": ["a", "é", ""]}},
    "date": {**TEXT, "format": "date"},
    "enum": {"enum": [1, 12, 1.5, "a", "ab", "", "\\", "\0\x7f", "日本😀", "a/b|(c", None, [1], {"a": 1}]},
    "number": {"type": "number"},
    "bounded number": {"type": "number", "minimum": -1.5, "exclusiveMaximum": 120},
    "all optional": record(),
    "first required": record("a"),
    "middle required": record("b"),
    "last required": record("c", closed=False),
    "typed extras": record("a", additionalProperties=DIGIT),
    "not empty": record(minProperties=1),
    "at most one": record(closed=False, maxProperties=1),
    "only the required": record("ab", closed=False, maxProperties=2),
    "empty object": {"type": "object", "maxProperties": 0},
    "counted map": {"type": "object", "additionalProperties": NULL, "minProperties": 2, "maxProperties": 3},
    "key patterns": {
        "type": "object",
        "patternProperties": {"^a": NULL, "b$": DIGIT},
        "propertyNames": {"maxLength": 3},
    },
    "empty array": {"type": "array", "maxItems": 0},
    "counted array": {"type": "array", "items": {"type": "number"}, "minItems": 2, "maxItems": 4},
    "tuple": {"type": "array", "prefixItems": [NULL, DIGIT, TEXT], "items": False, "minItems": 1},
    "tuple and rest": {"type": "array", "prefixItems": [NULL, DIGIT], "items": NULL, "minItems": 3, "maxItems": 5},
    "overlapping objects": {"anyOf": [record("a"), record("b", closed=False), {"type": "array", "items": DIGIT}]},
    "recursion": {"type": "array", "items": {"anyOf": [{"$ref": "#"}, DIGIT]}, "maxItems": 2},
}
RARE = {
    "optional keys anywhere": JsonSchema(record("b")),
    "any order": JsonSchema(record("ab"), key_order="any"),
    "contains": JsonSchema({"type": "array", "items": DIGIT, "contains": {"const": 1}, "maxContains": 2}),
    "unique": JsonSchema({"type": "array", "items": DIGIT, "uniqueItems": True}),
    "two optional": JsonSchema(record(minProperties=2, maxProperties=3)),
    "demand": JsonSchema({"type": "object", "not": {"additionalProperties": NULL}}),
    "sevens": JsonSchema({"type": "integer", "multipleOf": 7}),
    "a billion items": JsonSchema({"type": "array", "items": NULL, "minItems": 10**9}),
    "a trillion characters": JsonSchema({**TEXT, "minLength": 1, "maxLength": 10**12}),
    "exponential": Regex("(a|b)*a(a|b){40}"),
    "nested counts": Regex("((a{1,9}b?){2,9}c?){1,9}"),
}


def check(backend, spec, walks=3, steps=25):
    root, program = compiled(backend, spec, TOKENIZER)
    for seed in range(walks):
        wander(program, root, TOKENIZER, random.Random(seed), steps)
    return program


@pytest.mark.parametrize("name", COMMON)
def test_common_schemas(backend, name):
    program = check(backend, JsonSchema(COMMON[name], key_order="schema", max_whitespace=2))
    assert program.exact or backend == "outlines"


@pytest.mark.parametrize("name", RARE)
def test_no_text_is_lost_where_a_wider_language_is_printed(backend, name):
    check(backend, RARE[name], walks=2)


def test_random_schemas(backend):
    rng, taken = random.Random(5), 0
    for _ in range(25):
        try:
            check(backend, JsonSchema(random_schema(rng), max_whitespace=rng.choice([0, 1, 64])), walks=1)
        except GrammarError as error:
            assert backend not in error.reason
        else:
            taken += 1
    assert taken > 15


@pytest.mark.parametrize(
    "spec",
    [
        Regex("a|ab"),
        Regex("(ab)*"),
        Regex(r"1(\.5)?"),
        Regex(r"[^a]é?\n"),
        Regex(""),
        Choice(["a", "ab", "", '"\\/\n\0', "(?x) #[^$]{1}", "-&&~~", "日本"]),
        JsonSchema({"enum": [1, 12]}, max_whitespace=0),
    ],
    ids=repr,
)
def test_small_regular_languages_are_exact(backend, spec):
    assert check(backend, spec, walks=8, steps=20).exact


def test_whitespace_is_bounded_in_every_gap(backend):
    _, program = compiled(backend, JsonSchema({"const": {"a": [1, 2], "b": []}}, max_whitespace=2), TOKENIZER)
    parts = ["{", '"a"', ":", "[", "1", ",", "2", "]", ",", '"b"', ":", "[", "]", "}"]
    assert accepts(program, "\t\n".join(parts).encode())
    for gap in range(len(parts) + 1):
        assert not accepts(program, "".join([*parts[:gap], "   ", *parts[gap:]]).encode())


@pytest.mark.parametrize("inside", [b"\xed\xa0\x80", b"\xc0\x80", b"\xf4\x90\x80\x80", b"\\ud800", b"\\udc00", b"\t"])
def test_strings_are_valid_unicode(backend, inside):
    _, program = compiled(backend, JsonSchema(TEXT), TOKENIZER)
    assert accepts(program, b'"\xf4\x8f\xbf\xbf\\uD83D\\ude00\\u0041\\/"')
    assert not accepts(program, b'"%s"' % inside)


def test_json_inside_text(backend):
    tag = {"begin": "<f=a>", "schema": record("ab", properties={"a": DIGIT, "b": NULL}), "end": "</f>"}
    spec = StructuralTag({"type": "structural_tag", "structures": [tag], "triggers": ["<f"]})
    root, program = compiled(backend, spec, TOKENIZER)
    text = b'a<<f=a>{"a":1,"b":null}</f><<f=a>{ "a":2,"b":null}</f>b<'
    tokens = iter(text)
    assert follow(program, root, TOKENIZER, lambda _: next(tokens, None)) == text
    assert program.exact or backend == "outlines"


@pytest.mark.parametrize("choice", ["auto", "required"])
@pytest.mark.parametrize("call_format", ["hermes", "llama", "mistral"])
def test_tool_calls(backend, call_format, choice):
    tools = [{"name": name, "parameters": record("a")} for name in ("get", "get_all")]
    check(backend, Tools(tools, choice=choice, format=call_format), walks=1, steps=40)


def test_special_tokens_come_only_where_they_are_named(backend):
    root = sequence(ANYTHING, loop(sequence(Special(CALL), literal("a"), Special(END_CALL)), 1, 2))
    if backend == "outlines":
        with pytest.raises(GrammarError, match="special token"):
            load_backend(backend, TOKENIZER).compile(root)
        return
    program = load_backend(backend, TOKENIZER).compile(root)
    tokens = iter([*b"<call>", CALL, ord("a"), END_CALL, CALL, ord("a"), END_CALL])
    follow(program, root, TOKENIZER, lambda _: next(tokens, None))
    cursor = program.cursor()
    assert cursor.advance([ord("x"), CALL, ord("a"), END_CALL, END_CALL]) == 4
    cursor.retreat(2)
    assert {TOKENIZER.pieces[token] for token in allowed(cursor, TOKENIZER)} == {b"a"}


def test_a_refused_token_changes_nothing(backend):
    cursor = compiled(backend, JsonSchema(TEXT), TOKENIZER)[1].cursor()
    assert cursor.advance(()) == 0
    assert cursor.advance((*b'"a', 9, *b'b"')) == 2
    before = allowed(cursor, TOKENIZER)
    for token in set(range(TOKENIZER.vocab_size)) - before - {STOP}:
        assert cursor.advance([token]) == 0
    assert allowed(cursor, TOKENIZER) == before
    assert cursor.advance(list(b'"x')) == 1
    assert cursor.can_end()
    assert allowed(cursor, TOKENIZER) == set()


def test_retreat_and_fork_agree_with_a_fresh_cursor(backend):
    _, program = compiled(backend, JsonSchema({"type": "array", "items": record("a"), "maxItems": 2}), TOKENIZER)
    rng, cursor, tokens = random.Random(0), program.cursor(), []
    for _ in range(400):
        fresh = program.cursor()
        assert fresh.advance(tokens) == len(tokens)
        mask = allowed(cursor, TOKENIZER)
        assert (mask, cursor.can_end()) == (allowed(fresh, TOKENIZER), fresh.can_end())
        if not mask or rng.random() < 0.15:
            count = rng.randint(0, min(len(tokens), rng.choice([3, 3, 3, 100])))
            cursor.retreat(count)
            del tokens[len(tokens) - count :]
        else:
            twin, cursor = cursor, cursor.fork()
            assert twin.advance([min(mask)]) == 1
            tokens.append(rng.choice(sorted(mask)))
            assert cursor.advance(tokens[-1:]) == 1


@pytest.mark.parametrize("size", [31, 32, 33])
def test_a_vocabulary_of_any_size_that_lacks_bytes(backend, size):
    tokenizer = Tokenizer([bytes([0x41 + n]) for n in range(size)])
    cursor = load_backend(backend, tokenizer).compile(ANYTHING).cursor()
    assert allowed(cursor, tokenizer) == set(range(size))
    assert load_backend(backend, tokenizer).compile(EMPTY).cursor().can_end()


def test_threads_share_a_program(backend):
    root, program = compiled(backend, JsonSchema(record(closed=False), max_whitespace=1), TOKENIZER)
    with ThreadPoolExecutor(4) as pool:
        texts = list(pool.map(lambda seed: wander(program, root, TOKENIZER, random.Random(seed), 10), range(8)))
    assert all(text.startswith(b"{") for text in texts)
    assert program.nbytes > 0


@pytest.mark.parametrize("vocabulary", [tokenizers.smollm, tokenizers.mistral])
def test_real_vocabularies(backend, vocabulary):
    tokenizer = vocabulary()
    root, program = compiled(backend, JsonSchema(record("a"), max_whitespace=1), tokenizer)
    tokens = iter(tokenizer.encode_fragment(json.dumps({"a": 1, "ab": "日本"}, ensure_ascii=False)))
    cursor, position = program.cursor(), Recognizer(root).start
    ordinary = [
        token for token, piece in enumerate(tokenizer.pieces) if piece and token not in tokenizer.special_tokens
    ]
    for step, token in enumerate(tokens):
        mask = allowed(cursor, tokenizer)
        assert token in mask
        assert not mask & tokenizer.special_tokens
        if step % 4 == 1:
            expected = {each for each in ordinary if position.feed(tokenizer.pieces[each])}
            assert mask == expected if program.exact else mask >= expected
        assert cursor.advance([token]) == 1
        position = position.feed(tokenizer.pieces[token])
    assert cursor.can_end()


@pytest.mark.parametrize(
    "spec",
    [
        lambda: JsonSchema({"enum": [f"{n * 7919:x}" for n in range(20_000)]}),
        lambda: JsonSchema({"properties": {f"{n * 7919:x}": TEXT for n in range(1000)}}),
        lambda: JsonSchema({"type": "array", "prefixItems": [{"const": n} for n in range(1500)]}),
        lambda: JsonSchema(json.loads('{"type":"array","items":' * 100 + "{}" + "}" * 100)),
        lambda: JsonSchema({**TEXT, "pattern": "^[a-z]+[0-9]$", "minLength": 20_000}),
        lambda: Regex(r"\p{L}{1,2000}"),
        lambda: Regex("c" + "a?b?" * 5000),
    ],
    ids=["enum", "properties", "prefix", "nesting", "long match", "wide class", "optional parts"],
)
def test_huge_grammars_work_or_are_refused_in_silence(backend, spec, capfd):
    try:
        root, program = compiled(backend, spec(), TOKENIZER)
    except GrammarError as error:
        assert backend in error.reason
    else:
        start = Recognizer(root).start
        assert allowed(program.cursor(), TOKENIZER) >= {byte for byte in range(128) if start.step(byte)}
    assert capfd.readouterr() == ("", "")


def test_a_compile_heeds_its_deadline(backend):
    engine = load_backend(backend, TOKENIZER)
    with Meter(Limits(), timeout=0), pytest.raises(LimitError, match="compile_timeout"):
        engine.compile(literal("late"))
