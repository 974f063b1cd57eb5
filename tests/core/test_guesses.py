"""`Matcher.draft`: guesses from the grammar, from earlier answers' structure and from the prompt."""

import json
import random
from typing import Literal

import numpy as np
import pydantic
import pytest

from structout import JsonSchema, Reasoning, Regex, StructuredOutputManager
from structout.tokenizer import byte_tokenizer
from tests.support.models import RandomModel
from tests.support.tokenizers import smollm


class Person(pydantic.BaseModel):
    name: str
    age: int
    role: Literal["poet", "engineer"]
    married: bool
    city: str


ADA = {"name": "Ada Lovelace", "age": 36, "role": "engineer", "married": True, "city": "London"}
OMAR = {"name": "Omar Khayyam", "age": 83, "role": "poet", "married": False, "city": "Nishapur"}


@pytest.fixture
def manager():
    with StructuredOutputManager(smollm(), synchronous=True) as manager:
        yield manager


def tokens_of(value):
    return smollm().encode(json.dumps(value, indent=2))


def passes(matcher, answer, prompt=None):
    """The forward passes in which a model that means `answer` writes it, and the drafts that it is given."""
    drafts = []
    while (at := len(matcher.tokens)) < len(answer):
        drafts.append(matcher.draft(16, prompt))
        assert len(matcher.tokens) == at
        assert matcher.validate(drafts[-1]) == len(drafts[-1])
        right = next(
            (n for n, token in enumerate(drafts[-1]) if [token] != answer[at + n : at + n + 1]), len(drafts[-1])
        )
        assert matcher.accept(answer[at : at + right + 1])
    return drafts


def test_forced_text_is_drafted(manager):
    matcher = manager.grammar_init(Regex(r"The answer to the question is \d+")).result()
    assert smollm().decode(matcher.draft(20)).startswith("The answer to the question is")
    assert matcher.draft(2) == smollm().encode("The answer")
    assert matcher.draft(0) == []


def test_a_second_answer_takes_a_third_of_the_passes(manager):
    prompt = smollm().encode("Omar Khayyam, a poet of 83, lives in Nishapur. He is not married.")
    first = passes(manager.grammar_init(Person).result(), tokens_of(ADA))
    second = passes(manager.grammar_init(Person).result(), tokens_of(OMAR), prompt)
    assert len(first) < 0.7 * len(tokens_of(ADA))
    assert len(second) < len(tokens_of(OMAR)) / 3


@pytest.mark.parametrize(
    ("spec", "one", "other", "victim"),
    [
        (Person, ADA, OMAR, ADA),
        (dict[str, str], {"secret": "hunter two"}, {"pin": "x"}, {"secret": "hunter two"}),
        ({"properties": {"a": {"maxLength": 9, "type": "string"}}}, {"a": "yes"}, {"a": "no way"}, {"a": "yes"}),
    ],
)
def test_drafts_say_nothing_of_another_clients_values(spec, one, other, victim):
    def drafts_after(earlier):
        with StructuredOutputManager(smollm(), synchronous=True) as manager:
            for _ in range(3):
                assert manager.grammar_init(spec).result().accept(tokens_of(earlier))
            return passes(manager.grammar_init(spec).result(), tokens_of(victim))

    assert drafts_after(one) == drafts_after(other)


def test_an_empty_string_is_not_learned(manager):
    for name in ("Ada", ""):
        assert manager.grammar_init(Person).result().accept(tokens_of(ADA | {"name": name}))
    assert smollm().decode(manager.grammar_init(Person).result().draft(16)) == '{\n  "name": "'


def test_what_one_clients_set_forces_is_not_drafted_for_another():
    def draft_after(earlier):
        with StructuredOutputManager(smollm(), synchronous=True) as manager:
            for text in (earlier, '["fig","x'):
                matcher = manager.grammar_init(set[Literal["xapple", "xbanana", "fig", "lime", "pear"]]).result()
                assert matcher.accept(smollm().encode(text))
                draft = matcher.draft(3)
            return draft

    assert draft_after('["xapple","x') == draft_after('["xbanana","x')


def test_the_habit_after_a_value_does_not_depend_on_the_value():
    def draft_after(value):
        with StructuredOutputManager(byte_tokenizer(), synchronous=True) as manager:
            for text in ("[1]", "[2,", f"[{value}]", "[3"):
                matcher = manager.grammar_init(list[Literal[1, 2, 3, 10, 20, 30]]).result()
                assert matcher.accept(text.encode())
            return bytes(matcher.draft(1))

    assert draft_after(1) == draft_after(2) == b"]"


def test_a_guess_that_meets_an_error_does_not_fail_the_matcher():
    with StructuredOutputManager(byte_tokenizer(), synchronous=True) as manager:
        matcher = manager.grammar_init(Regex("abc"), stop_tokens=[ord("c")], bad_words=["z"]).result()
        assert bytes(matcher.draft(5)) == b"ab"
        assert matcher.error is None and matcher.allowed_tokens() == [ord("a")]


def test_a_fork_does_not_read_the_prompt_again(manager):
    class Prompt(list):
        readings = 0

        def __iter__(self):
            self.readings += 1
            return super().__iter__()

    matcher, prompt = manager.grammar_init(Person).result(), Prompt(tokens_of(ADA))
    assert matcher.draft(4, prompt) == matcher.fork().draft(4, prompt)
    assert prompt.readings == 1


def test_a_batch_teaches_and_a_trial_does_not(manager):
    answer, matcher = tokens_of(ADA), manager.grammar_init(Person).result()
    assert matcher.validate(answer) == len(answer)
    manager.grammar_bitmask([matcher], [answer])
    assert matcher.draft(4) != answer[:4]
    for token in answer:
        manager.accept_tokens([matcher], [token])
    assert manager.draft([None, manager.grammar_init(Person).result()], 4) == [[], answer[:4]]


@pytest.mark.parametrize("form", [list, tuple, np.array])
def test_a_long_passage_is_copied_from_the_prompt(manager, form):
    passage = (
        "It was the best of times, it was the worst of times, it was the age of wisdom. " + "So we beat on, boats."
    )
    prompt = form(smollm().encode(f"Quote this: {passage} Thank you."))
    answer = tokens_of({"quote": passage})
    drafts = passes(manager.grammar_init({"properties": {"quote": {"type": "string"}}}).result(), answer, prompt)
    assert len(drafts) < len(answer) / 2


def test_prose_is_seldom_guessed_at(manager):
    rng, words = random.Random(0), ["the", "of", "river", "stone", "and", "light", "was", "under", "morning", "quiet"]
    prose = [" ".join(rng.choices(words, k=300)) for _ in range(2)]
    passes(manager.grammar_init(list[str]).result(), tokens_of(["a"]))
    drafts = passes(manager.grammar_init(list[str]).result(), tokens_of([prose[0]]), smollm().encode(prose[1]))
    assert sum(map(bool, drafts)) < len(drafts) / 8


@pytest.mark.parametrize(
    "options", [{"max_tokens": 45}, {"bad_words": ["Ada"]}, {"reasoning": Reasoning(opened=True, budget=5)}], ids=str
)
@pytest.mark.parametrize("spec", [Person, JsonSchema(Person, key_order="any"), set[str], Regex("(Ada|Omar) [a-z]{9}")])
def test_every_guess_is_allowed_and_leaves_no_trace(manager, spec, options):
    model, rng, prompt = RandomModel(smollm()), random.Random(1), tokens_of(ADA)
    for _ in range(2):
        matcher, twin = (manager.grammar_init(spec, **options).result() for _ in range(2))
        while not matcher.finished and len(matcher.tokens) < 45:
            draft = matcher.draft(5, prompt)
            assert len(draft) <= 5 and twin.validate(draft) == len(draft)
            assert np.array_equal(matcher.bitmask(), twin.bitmask())
            token = model.choose(matcher.bitmask(), rng)
            assert matcher.accept(token) and twin.accept(token)


def test_wrong_arguments_are_named(manager):
    matcher = manager.grammar_init(Person).result()
    with pytest.raises(TypeError, match="token ids"):
        matcher.draft(4, "text")
    with pytest.raises(TypeError, match="flat sequence"):
        matcher.draft(4, np.zeros((1, 5), int))
    with pytest.raises(TypeError, match="not their futures"):
        manager.draft([manager.grammar_init(Person)], 4)
    with pytest.raises(ValueError, match="0 or more"):
        matcher.draft(-1)
    with pytest.raises(ValueError, match="1 matchers and 2 prompts"):
        manager.draft([matcher], 4, [[], []])
