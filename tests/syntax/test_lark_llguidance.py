"""llguidance's dialect, with bare llguidance as the judge."""

import json
import random
from functools import cache

import llguidance
import pytest

import structout

WORDS = [b"ab", b"abc", b"<f", b"!!", b"{}"]
NAMES = [b"<eos>", b"<think>", b"</think>", b"[TOOL_CALLS]", b"[ARGS]"]
PIECES = [*(bytes([byte]) for byte in range(255)), *WORDS, *NAMES]
EOS, THINK, END_THINK, CALLS, ARGS = SPECIALS = range(len(PIECES) - len(NAMES), len(PIECES))
AB, ABC = 255, 256

TAGGED = r"""
start: (f_foo | f_bar)* TEXT
TEXT: /(.|\n)*/
foo_head[lazy]: TEXT "<f"
f_foo: foo_head "oo>" %json {"type": "object"} "</>"
bar_head[lazy]: TEXT "<f"
f_bar: bar_head "=bar>" /[0-9]+/ "</>"
"""
# The shapes of grammar that vLLM sends with a tool request to a Mistral model.
SCHEMA = json.dumps({"type": "object", "properties": {"n": {"type": "integer"}}, "required": ["n"]})
TOOLS = rf"""
start: body
body: think? (content | fcalls)
fcalls: content? ((<[{CALLS}]> WS? "add" <[{ARGS}]> WS? %json {SCHEMA} WS?) | (<[{CALLS}]> WS? /.+/ <[{ARGS}]> "0"))+
content: (/(.|\n)+/)+
think: <[{THINK}]> content <[{END_THINK}]>
WS: /[ \t\r\n]{{1,8}}/
"""
PLAIN_THINK = r"""
start: WS? /<t>/ (NO_THINK)* end_think NO_THINK
NO_THINK: /(.|\n)+/ & ~/(?s:.*)(<\/t>|<t>)(?s:.*)/
end_think[capture, lazy]: /(.|\n)*<\/t>/
WS: /[ \t\r\n]+/
"""
CASES = [
    (TAGGED, ["", "hi", "a<foo>{}</>b<f=bar>12</>"], ["a<fx", "<foo>1", "a<f"]),
    (
        TOOLS,
        ["hi", [THINK, "a", END_THINK, CALLS, "\nadd", ARGS, '{"n":1} ', CALLS, "x", ARGS, "0"]],
        ["", [CALLS, ARGS]],
    ),
    (PLAIN_THINK, [" <t>a<t>b</t>c", "<t></t>c"], ["<t>a</t>b</t>c", "<t>a</t>"]),
    ('start: "a" "b"\n%ignore " "\n%llguidance {}', ["ab", "a  b"], [" ab", "ab "]),
    ('%llguidance {"allow_initial_skip": true, "ignore_once": true}\nstart: "a" "b"\n%ignore " "', [" a b"], ["a  b"]),
    ('start: "a" %json {"type": "object"} "b"\n%ignore "_"', ["a{ }_b"], ["a_{}b", "a {}b", "a{_}b"]),
    ('start: %json {"type": "object", "x-guidance": {"whitespace_flexible": false}}', ["{}"], ["{ }"]),
    ('start: g "!"\ng[stop="x", stop_capture="end"]: /[a-z]*/', ["abx!", "x!"], ["ab!", "abxx!"]),
    ('start: g "!"\ng[stop=""]: /[a-z]*/', ["ab!"], ["ab"]),
    ('start: g "!"\ng[suffix=/[0-9]+/]: /[a-z]*/', ["a1!"], ["a12!"]),
    ('start: g "!"\ng[capture="x", temperature=0.5]: "a" | "b"', ["a!"], ["ab!"]),
    ('start: g "!"\ng[max_tokens=3]: /[a-z]*/', ["!", "abc!", [ABC, ABC, AB, "!"]], ["abcd!", [AB, AB, AB, "a!"]]),
    ('start: g "!"\ng[max_tokens=3, suffix="."]: /[a-z]*/', ["abc!", "ab.!", ".!"], ["abc.!", "a!"]),
    ('start: A "1" | b "2"\nA: /[a-z]+/\nb[lazy]: /[a-z]*x/', ["ax2", "aa1"], ["ax1", "axa1"]),
    ('start: "a" "bd" | "abc" | my-rule{2}\nmy-rule: "z"', ["abc", "zz"], ["abd", "z"]),
    ('start: A "!"\nA: ~/a/ & /[a-z]*/ | "1"', ["!", "aa!", "1!"], ["a!"]),
    ("start: /[a-z&&[^b]]+/ /[0-9--5]/ /[a-c~~b-d]/ /[x[0-1]]/", ["a1ax", "a1d0"], ["b1ax", "a5ax", "a1bx"]),
    (r'start: "\/\b\ud83d\ude00\x41"', ["/\b😀A"], []),
    (r'start: /\s\w*/ "."{1}', [" é\u0301.", "\u2003."], ["\x1ca."]),
    ('start: "b" /^a$/ "c"{1,}', ["bacc"], ["ba"]),
    ('start: Q "."\nQ: %regex {"substring_words": "it\'s a_b  c, d1"}', [".", "'s a_b.", "  c,."], ["a.", " c.", "d."]),
    ('start: %regex {"substring_chunks": ["ab", "a", "abc"]}', ["", "aba", "aabc"], ["b", "aa"]),
    ('start: %regex {"substring_chars": "déjà"}', ["éj", "à"], ["dj"]),
    ("start: ESCAPED_STRING C_COMMENT{1}\n%import common (ESCAPED_STRING, C_COMMENT)", ['"a"/**/'], ['"a"b"/**/']),
    ('start: <think> /.*/ </think> "a"', [[THINK, "x", END_THINK, "a"]], ["<think>x</think>a", [THINK, THINK]]),
    (f"start: <[^{THINK}]>* <[{THINK}]>", [["a", END_THINK, ABC, THINK]], [[THINK, THINK], "a"]),
    (f'start: <[97-99,{AB}]> <[*]> "!"', ["cz!", [AB, ARGS, "!"]], ["dz!", [ABC, "z!"]]),
]


class Vocabulary:
    bos_token_id, eos_token_id = None, EOS
    tokens = tuple(b"\xff" * (token in SPECIALS) + piece for token, piece in enumerate(PIECES))

    def __call__(self, text):
        return []


@cache
def tokenizers():
    ours = structout.Tokenizer(PIECES, special_tokens=SPECIALS, stop_tokens=[EOS])
    return ours, llguidance.LLTokenizer(llguidance.TokenizerWrapper(Vocabulary()))


def compiled(text):
    return structout.compile(structout.Lark(text), tokenizers()[0])


def tokens_of(sample):
    parts = [sample] if isinstance(sample, str) else sample
    return [token for part in parts for token in (part.encode() if isinstance(part, str) else [part])]


def llguidance_finishes(text, tokens):
    matcher = llguidance.LLMatcher(tokenizers()[1], '%llguidance {"no_forcing": true}\n' + text, log_level=0)
    assert not matcher.is_error(), matcher.get_error()
    for token in tokens:
        if not matcher.compute_bitmask()[token >> 3] >> (token & 7) & 1 or not matcher.consume_token(token):
            return False
    return matcher.is_accepting()


def we_finish(grammar, tokens):
    matcher = grammar.matcher()
    return all(token in matcher.allowed_tokens() and matcher.accept(token) for token in [*tokens, EOS])


@pytest.mark.parametrize(("text", "good", "bad"), CASES)
def test_a_grammar_means_what_it_does_to_llguidance(text, good, bad):
    grammar = compiled(text)
    assert [sample for sample in good + bad if llguidance_finishes(text, tokens_of(sample))] == good
    assert [sample for sample in good + bad if we_finish(grammar, tokens_of(sample))] == good


@pytest.mark.parametrize(("text", "good", "bad"), CASES)
def test_llguidance_takes_whatever_is_finished_within_a_budget(text, good, bad):
    grammar, rng = compiled(text), random.Random(text)
    likely = {token for sample in good + bad for token in tokens_of(sample)} | {AB, ABC}
    for _ in range(6):
        matcher, tokens = grammar.matcher(max_tokens=24), []
        while tokens[-1:] != [EOS]:
            options = matcher.allowed_tokens()
            tokens.append(rng.choice(sorted(likely.intersection(options)) or sorted(options)))
            assert matcher.accept(tokens[-1])
        assert len(tokens) <= 24
        assert llguidance_finishes(text, tokens[:-1]), tokens


def test_a_limited_terminal_that_would_take_all_that_follows_may_end_early():
    grammar = compiled('start: g "x"\ng[max_tokens=3]: /[a-z]*/')
    assert [we_finish(grammar, tokens_of(text)) for text in ("abcx", "abx", "abcdx")] == [True, True, False]


def test_a_grammar_that_names_a_stop_token_ends_with_it():
    grammar = compiled('start: call | "b"+\ncall: "a" <eos>')
    assert [we_finish(grammar, tokens_of(text)) for text in ("a", "bb", "ab")] == [True, True, False]
    with pytest.raises(structout.GrammarError, match="a recursive rule names one of the model's stop tokens"):
        compiled('start: "(" start ")" | <eos>')


def test_a_token_is_written_by_its_name_in_a_text():
    grammar = compiled('start: <think> /[^\\n]+/ </think> "a"')
    assert grammar.matches("<think>x</think>a")
    assert not grammar.matches("<think>xa")
    assert grammar.matches(grammar.sample())


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("start: <nothing>", "column 8: the model has no token <nothing>"),
        ("start: <[999]>", "token 999 is outside a vocabulary of 265 tokens"),
        ("start: <[9-3]>", "expected a token's id or a range of them, not '9-3'"),
        ("start: A\nA: <think>", "a terminal cannot hold a token reference"),
        ("start[max_tokens=3]: %json {}", "%json takes no attribute that could cut it short"),
    ],
)
def test_errors_give_the_place_and_the_cause(text, message):
    with pytest.raises(structout.GrammarError, match=message):
        compiled(text)


def test_gbnf_refers_to_tokens_as_llama_cpp_does():
    text = f'root ::= <think> !</think>* <[{END_THINK}]> !<[{AB}]> "."'
    grammar = structout.compile(structout.Ebnf(text), tokenizers()[0])
    good = [[THINK, END_THINK, "a."], [THINK, "</think>", THINK, AB, END_THINK, ABC, "."]]
    bad = [[THINK, END_THINK, AB, "."], [THINK, END_THINK, "ab."], [THINK, EOS], "<think></think>a."]
    assert [sample for sample in good + bad if we_finish(grammar, tokens_of(sample))] == good
