"""Compiled code checks its types and hides its insides. Neither may show at the public classes."""

import inspect
import pickle
import pydoc
import weakref
from unittest import mock

import numpy as np
import pytest
import torch

import structout
from structout import Choice, DraftTree, Limits, Reasoning, Regex, StructuredOutputManager, Tokenizer

YES, NO, MAYBE, STOP = range(4)
WORDS = Tokenizer([b"yes", b"no", b"maybe", b"<end>"], special_tokens=[STOP], stop_tokens=[STOP])
CLASSES = [value for value in map(vars(structout).get, structout.__all__) if isinstance(value, type)]


@pytest.fixture
def manager():
    with StructuredOutputManager(WORDS, synchronous=True) as manager:
        yield manager


def start(manager, **options):
    return manager.grammar_init(Choice(["yes", "no"]), **options).result()


WAYS_IN = {
    "accept": lambda manager, matcher, token: matcher.accept(token),
    "accept a list": lambda manager, matcher, token: matcher.accept([token]),
    "accept_tokens": lambda manager, matcher, token: manager.accept_tokens([matcher], [token]) == [True],
    "draft": lambda manager, matcher, token: manager.grammar_bitmask([matcher], [[token]]) and matcher.accept(YES),
    "tree": lambda manager, matcher, token: (
        manager.grammar_bitmask([matcher], [DraftTree([token], [-1])]) and matcher.accept(YES)
    ),
}


@pytest.mark.parametrize("make", [torch.tensor, np.array])
@pytest.mark.parametrize("way", WAYS_IN)
def test_a_token_that_is_refilled_later_changes_nothing(manager, way, make):
    token, matcher = make(YES), start(manager)
    assert WAYS_IN[way](manager, matcher, token)
    token[...] = MAYBE
    assert [(type(token), token) for token in matcher.tokens] == [(int, YES)]
    other = start(manager)
    assert manager.accept_tokens([other, other], [token, MAYBE]) == [False, False]
    assert other.allowed_tokens() == [YES, NO]


@pytest.mark.parametrize(
    "wrong", [1.0, "1", b"1", None, [1], np.float32(1), torch.tensor(1.0), torch.ones(2).long()], ids=repr
)
def test_a_token_of_a_wrong_type_is_an_error_before_any_matcher_moves(manager, wrong):
    matchers = [start(manager) for _ in range(3)]
    with pytest.raises(TypeError):
        manager.accept_tokens(matchers, [YES, YES, wrong])
    with pytest.raises(TypeError):
        manager.grammar_bitmask(matchers, [[YES], [YES], [YES, wrong]])
    with pytest.raises(TypeError):
        matchers[0].accept([YES, wrong])
    assert [(matcher.tokens, matcher.error) for matcher in matchers] == [((), None)] * 3


@pytest.mark.parametrize("tokens", [np.zeros(2), torch.zeros(2), np.zeros((2, 1), int), "ab"], ids=repr)
def test_a_batch_of_tokens_of_a_wrong_type(manager, tokens):
    matchers = [start(manager) for _ in range(2)]
    with pytest.raises(TypeError):
        manager.accept_tokens(matchers, tokens)
    assert [matcher.tokens for matcher in matchers] == [(), ()]


@pytest.mark.parametrize("wrong", [0, "matcher", Regex("a"), mock.Mock()], ids=lambda wrong: type(wrong).__name__)
def test_a_matcher_of_a_wrong_type_is_an_error_before_any_other_moves(manager, wrong):
    matcher = start(manager)
    with pytest.raises(TypeError, match="a batch holds matchers"):
        manager.accept_tokens([matcher, wrong], [YES, YES])
    with pytest.raises(TypeError, match="a batch holds matchers"):
        manager.grammar_bitmask([matcher, wrong])
    assert matcher.tokens == ()


@pytest.mark.parametrize("huge", [2**31, 2**63, -(2**63) - 1, 10**30])
def test_an_integer_of_any_size_is_only_a_token_that_is_refused(manager, huge):
    matcher = start(manager)
    assert manager.accept_tokens([matcher], [huge]) == [False]
    assert not manager.grammar_bitmask([matcher], [[huge]]).failed
    assert matcher.validate([YES, huge]) == 1
    assert matcher.tokens == ()


@pytest.mark.parametrize("number", [np.int64, np.uint8, torch.tensor])
def test_options_and_counts_may_be_any_integers(manager, number):
    matcher = start(manager, max_tokens=number(2), stop_tokens=[number(MAYBE)])
    assert manager.accept_tokens((matcher, None), (number(NO), number(0))) == [True, True]
    assert matcher.allowed_tokens() == [MAYBE]
    matcher.rollback(number(1))
    assert matcher.tokens == ()


def test_counts_of_any_size():
    huge = 10**30
    limits = Limits(**dict.fromkeys(vars(Limits()), huge))
    for spec in (
        {"maxItems": huge},
        {"maxLength": huge},
        {"maxProperties": huge},
        structout.JsonSchema({}, max_whitespace=huge),
    ):
        grammar = structout.compile(spec, limits=limits)
        matcher = grammar.matcher(max_tokens=huge, reasoning=Reasoning(opened=True, budget=huge))
        for token in b'hm</think>[{"a": "b"}]':
            assert token in matcher.allowed_tokens(), matcher.error
            assert matcher.accept(token)


@pytest.mark.parametrize("kind", CLASSES, ids=lambda kind: kind.__name__)
def test_a_public_class_can_be_inspected_and_mocked(kind):
    page = pydoc.render_doc(kind, renderer=pydoc.plaintext)
    assert kind.__doc__.splitlines()[0] in page
    assert f"class {kind.__name__}" in inspect.getsource(kind)
    stand_in = mock.create_autospec(kind, instance=True)
    assert isinstance(stand_in, kind)
    for name, member in vars(kind).items():
        if callable(member) and not name.startswith("_"):
            assert inspect.signature(member).parameters
            assert name in page
            with mock.patch.object(kind, name) as patched:
                assert getattr(kind, name) is patched


def test_public_objects_have_weak_references_and_pickles(manager):
    matcher = start(manager)
    values = [WORDS, Limits(work=7), Reasoning(), DraftTree([1], [-1]), Choice(["a"])]
    for value in manager, matcher, matcher.grammar, *values:
        assert weakref.ref(value)() is value
    assert pickle.loads(pickle.dumps(values)) == values
    grammar, batch = pickle.loads(pickle.dumps((matcher.grammar, manager.grammar_bitmask([matcher]))))
    assert np.array_equal(batch.numpy(), [grammar.matcher().bitmask()])
