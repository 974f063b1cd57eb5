import numpy as np
import pytest

from structout import DraftTree, Regex, StructuredOutputManager
from structout.tokenizer import byte_tokenizer
from tests.support.models import allowed

A, B, C, STOP = ord("a"), ord("b"), ord("c"), 256


@pytest.fixture
def manager():
    with StructuredOutputManager(byte_tokenizer()) as manager:
        yield manager


@pytest.mark.parametrize(
    ("draft", "rows"),
    [
        (None, [[A, B]]),
        ([], [[A, B]]),
        ([A, B], [[A, B], [B], [C, STOP]]),
        (np.array([A, -1, -1]), [[A, B], [B], [B], [B]]),
        ([A, C, B], [[A, B], [B], [B], [B]]),
        ([A, 10**9], [[A, B], [B], [B]]),
        ([B, STOP, C], [[A, B], [C, STOP], [STOP], [STOP]]),
        (DraftTree([A, B, B, C, C, B], [-1, -1, 0, 1, 0, 4]), [[A, B], [B], [C, STOP], [C, STOP], [STOP], [B], [B]]),
    ],
)
def test_every_row_of_a_draft_is_defined_and_the_matcher_stays(manager, draft, rows):
    matcher = manager.grammar_init(Regex("a?bc?")).result()
    mask = manager.grammar_bitmask([None, matcher, None], drafts=[[A], draft, []]).numpy()
    assert [allowed(row) for row in mask[2:-1]] == rows
    assert all(len(allowed(row)) == 257 for row in mask[[0, 1, -1]])
    assert (matcher.tokens, allowed(matcher.bitmask())) == ((), [A, B])


def test_drafts_must_fit_their_batch(manager):
    with pytest.raises(ValueError, match="1 matchers and 2 drafts"):
        manager.grammar_bitmask([None], drafts=[[], []])
    with pytest.raises(ValueError, match="an earlier token"):
        DraftTree([A, B], [1, -1])
    with pytest.raises(ValueError, match="2 tokens and 1 parents"):
        DraftTree([A, B], [-1])
