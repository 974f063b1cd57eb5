import json

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from structout.errors import GrammarError, LimitError, StructoutError
from structout.intake.stand_ins import as_spec, load_spec
from structout.specs import Ebnf, JsonSchema, Lark, StructuralTag

SCHEMA = {"type": "object", "properties": {"café": {"enum": ["a, ]", "// b", "/* c */"]}}, "required": ["café"]}
FILES = [
    ("s.json", json.dumps(SCHEMA, indent=2, ensure_ascii=False), JsonSchema(SCHEMA)),
    (
        "s.jsonc",
        '// a "comment\n{"type": "object", /* another,\n] */ "properties": {"café": {"enum": [\n'
        '"a, ]", "// b", "/* c */", // last\n],},},\n"required": ["café"],\n}',
        JsonSchema(SCHEMA),
    ),
    (
        "s.yml",
        "# café\n---\ntype: object\nproperties:\n  café:\n    enum: ['a, ]', // b, /* c */]\nrequired:\n  - café\n",
        JsonSchema(SCHEMA),
    ),
    ("g.gbnf", '# start: here\nroot ::= "é"\n', Ebnf('# start: here\nroot ::= "é"\n')),
    ("g.LARK", '// root ::= a\nA: "::="\nstart: A\n', Lark('// root ::= a\nA: "::="\nstart: A\n')),
    (
        "tag.json",
        '{"type": "structural_tag",\n"format": {"type": "any_text"}}',
        StructuralTag({"type": "structural_tag", "format": {"type": "any_text"}}),
    ),
]


@pytest.mark.parametrize(("name", "text", "spec"), FILES, ids=[name for name, _, _ in FILES])
@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "utf-16-be", "utf-16-le", "utf-32"])
def test_any_way_to_save_a_file_gives_the_same_spec(tmp_path, name, text, spec, encoding):
    for newline in "\n", "\r\n", "\r":
        path = tmp_path / f"mön {name}"
        path.write_bytes(text.replace("\n", newline).encode(encoding))
        assert as_spec(path) == spec
        assert load_spec(path.read_bytes()) == spec
        assert type(spec)(path) == spec


def test_a_markdown_fence_is_dropped():
    assert load_spec(b'```json\n{"type": "null"}\n```\n') == load_spec(b"```\ntype: 'null'\n```") == as_spec(type(None))


@pytest.mark.parametrize(
    ("text", "value"),
    [
        ("[no, yes, on, off, y, NO]", ["no", "yes", "on", "off", "y", "NO"]),
        ("[2024-01-01, '12:30', 1_000, 01234, =]", ["2024-01-01", "12:30", "1_000", "01234", "="]),
        ("\n- 12:30", ["12:30"]),
        ("[1e3, -.5, 0x1F, 1.0, 7, true, False, ~]", [1000.0, -0.5, 31, 1.0, 7, True, False, None]),
        ("['1', !!str 2, \"null\"]", ["1", "2", "null"]),
        ("[{200: a, true: b, no: c}]", [{"200": "a", "true": "b", "no": "c"}]),
        ("[&a {x: 1, y: 2}, *a, {y: 3, <<: *a}]", [{"x": 1, "y": 2}, {"x": 1, "y": 2}, {"y": 3, "x": 1}]),
    ],
)
def test_yaml_holds_no_surprise(text, value):
    assert load_spec(f"enum: {text}".encode()) == JsonSchema({"enum": value})


def test_an_alias_bomb_is_refused():
    lines = ["a0: &a0 [x]", *(f"a{n}: &a{n} [*a{n - 1}, *a{n - 1}, *a{n - 1}]" for n in range(1, 50))]
    with pytest.raises(LimitError, match="spec_bytes"):
        load_spec("\n".join(lines).encode())


@pytest.mark.parametrize(
    ("name", "data", "message"),
    [
        ("", b'{"a": {"b": 1, "c": {"b": 2},\n"\\u0062": 3}}', r'line 2: the key "\\u0062" is repeated'),
        ("", b'{\n"maximum": NaN}', "line 2: NaN is not a finite number"),
        ("", b'{\n\n"maximum": 1e999}', "line 3: 1e999"),
        ("", b'{"const": ' + b"9" * 5000 + b"}", "line 1: 9999"),
        ("", b"{\n'type': 'string'}", "line 2, column 1: JSON strings take double quotes"),
        ("", "{“type”: 1}".encode(), "typographic quote"),
        ("", b'{"uniqueItems": True}', "JSON spells it true"),
        ("", b'/* a\nb */ {"a": 1\n"b": 2}', "line 3, column 1: expecting ','"),
        ("", b'{"enum": [,]}', "line 1, column 11"),
        ("", b'{"a": 1}\n{"a": 2}', "line 2, column 1: extra data"),
        ("", '{\n"const": "café"}'.encode("cp1252"), "line 2 is not valid UTF-8"),
        ("", b" \n", "empty"),
        ("", b"hello", "no JSON or YAML object"),
        ("s.json", b"type: string", "not valid JSON at line 1"),
        ("", b"type: string\ntype: number", 'line 2: the key "type" is repeated'),
        ("", b"properties:\n\ta: {}", "line 2: YAML is indented with spaces"),
        ("", "items:\n\xa0\xa0type: string".encode(), "line 2: a no-break space"),
        ("", b"```json\n{\n]\n```", "line 3"),
        ("", b"type: string\n---\ntype: number", "line 3: a second document"),
        ("", b"items: &a\n  items: *a", r"line 2: \*a is not a finished value"),
        ("", b"maximum: .inf", "JSON has no .inf"),
        ("", b"const: !!python/name:os.system", "no meaning in JSON"),
        ("", b"? [a]\n: 1", "key must be plain text"),
    ],
)
def test_a_fault_is_told_with_its_line(name, data, message):
    with pytest.raises(GrammarError, match=message):
        load_spec(data, name)


def test_a_file_that_cannot_be_read_is_named(tmp_path):
    for path in tmp_path / "missing.json", tmp_path:
        with pytest.raises(GrammarError, match=f"cannot read .*{path.name}"):
            as_spec(path)


PIECES = [*"{}[],:\"\\\n #-&*!|?'", "//", "/*", "*/", "a", "1", "<<", ": ", "NaN", '"a"', '"schema"', "type", "\0", "é"]


@settings(derandomize=True, max_examples=500, deadline=None)
@given(st.lists(st.sampled_from(PIECES), max_size=14), st.sampled_from(["", "a.json", "a.yaml"]))
def test_any_file_gives_a_spec_or_one_line_of_our_own(pieces, name):
    try:
        assert load_spec("".join(pieces).encode(), name).nbytes
    except StructoutError as error:
        assert "\n" not in str(error)
