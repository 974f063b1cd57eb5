"""A benchmark's figures mean nothing if its texts are not valid, or if it overlooks a fault."""

import logging
from itertools import islice

import pytest

from benchmarks import stalls
from benchmarks.corpora import Case
from benchmarks.exactness import Judge
from benchmarks.hard_requests import hard_requests
from benchmarks.log import Log
from benchmarks.workload import SCHEMAS, answers, bad_words
from structout import StructuredOutputManager
from tests.support.tokenizers import llama3


@pytest.fixture(scope="module")
def manager():
    with StructuredOutputManager(llama3(), synchronous=True) as manager:
        yield manager


def test_the_answers_get_past_the_bad_words(manager):
    assert len(set(bad_words())) == 1000
    for name, tokens in islice(answers(list(SCHEMAS), seed=1), 50):
        assert manager.grammar_init(SCHEMAS[name], bad_words=bad_words()).result().accept(tokens)


def test_each_hard_request_takes_its_text_and_a_tight_budget(manager):
    for name, request in hard_requests().items():
        tokens = stalls.tokens_of(request)
        assert manager.grammar_init(request.spec, reasoning=request.reasoning).result().accept(tokens), name
        tight = manager.grammar_init(request.spec, reasoning=request.reasoning, max_tokens=len(tokens) - 12)
        assert tight.exception() is None, name


def test_a_run_under_a_tight_budget_leaves_its_text_and_finishes():
    request = hard_requests()["unique-records"]._replace(text='[{"id": 7, "name": "a b c d e f g h", "active": true}]')
    max_tokens = len(stalls.tokens_of(request)) - 5
    _, times, fault = stalls.run(request, max_tokens)
    assert fault is None
    assert 0 < len(times) <= max_tokens


def test_an_engine_error_that_is_only_logged_is_a_fault():
    with Log() as log:
        judge = Judge("auto", log)
        outcomes = judge.outcomes("engines", Case("flag", {"type": "boolean"}, [True], []))
        assert next(outcomes) == ("equal masks", "")
        logging.getLogger("structout.backends").warning("the engine gave up")
        assert list(outcomes)[-1] == ("LOGGED FAULT", "the engine gave up")
