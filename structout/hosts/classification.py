"""How likely a transformers model finds each of a few answers."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from enum import Enum
from typing import TYPE_CHECKING, Any, TypeAlias, get_args

import numpy as np

from structout.errors import LimitError, StructoutError, TokenizerError
from structout.hosts.answers import NAN_LOGITS, check_room
from structout.hosts.forward import Continuations
from structout.hosts.prompts import Prompt, check_pair, encode_prompt, room_for_answer, stop_tokens, template_variables
from structout.processors.rows import check_width
from structout.specs import Choice
from structout.tokenizer import Tokenizer, load_tokenizer

if TYPE_CHECKING:
    from torch import Tensor

_Tokens: TypeAlias = tuple[int, ...]

_ROWS = 16
"""How many answers are scored at once. Each takes a copy of the prompt's cache."""


def classify(
    model: Any,
    tokenizer: Any,
    prompt: Prompt,
    choices: Iterable[str | Enum] | Choice,
    *,
    chat_template_kwargs: Mapping[str, Any] | None = None,
) -> dict[Any, float]:
    """Each choice's probability of being the model's whole answer, given that the answer is one of them.

    `choices` are strings, a `Literal` of strings, a `Choice`, or an `Enum` of strings, whose members are then the
    keys. A choice is scored with the stop token after it, so "yes" gains nothing from "yes, but".
    """
    check_pair(model, tokenizer)
    vocabulary = load_tokenizer(tokenizer)
    if not (stops := stop_tokens(vocabulary, model.generation_config.eos_token_id)):
        raise TokenizerError("neither the model nor the tokenizer has a stop token, so no answer could end")
    spellings = {choice: _spellings(vocabulary, text) for choice, text in _texts(choices).items()}
    answers = sorted({tokens for ways in spellings.values() for tokens in ways})
    ids = encode_prompt(tokenizer, prompt, template_variables(tokenizer, chat_template_kwargs))
    check_room(room := room_for_answer(model, len(ids)))
    if room is not None and (longest := max(map(len, answers))) > room:
        reason = f"a choice takes {longest:,} tokens, and the prompt leaves {room:,} of the model's context"
        raise LimitError(reason, "max_tokens")

    prompted = Continuations(model, ids)
    logits = prompted.forward([prompted.opening])
    check_width(vocabulary, logits.shape[-1])
    scores: dict[_Tokens, float] = {}
    for start in range(0, len(answers), _ROWS):
        scores |= _log_probabilities(prompted.fork(), logits, answers[start : start + _ROWS], stops)
    if np.isnan(list(scores.values())).any():
        raise StructoutError(NAN_LOGITS)
    totals = np.array([np.logaddexp.reduce([scores[tokens] for tokens in ways]) for ways in spellings.values()])
    return dict(zip(spellings, np.exp(totals - np.logaddexp.reduce(totals)).tolist(), strict=True))


def _texts(choices: Any) -> dict[Any, str]:
    """By the key that each has in the result."""
    if isinstance(choices, Choice):
        choices = choices.options
    elif isinstance(choices, Iterator):
        choices = list(choices)
    texts = Choice(choices).options
    members = {choice.value: choice for choice in get_args(choices) or choices if isinstance(choice, Enum)}
    return {members.get(text, text): text for text in texts}


def _spellings(vocabulary: Tokenizer, text: str) -> list[_Tokens]:
    """A SentencePiece model may open its answer with a space, which is no part of the text."""
    if not vocabulary.drops_leading_space:
        return [tuple(vocabulary.encode_fragment(text))]
    ways = [f" {text}"] if text.startswith(" ") else [f" {text}", text]
    return [tuple(vocabulary.encode_fragment(way)) for way in ways]


def _log_probabilities(
    rows: Continuations, logits: "Tensor", answers: Sequence[_Tokens], stops: list[int]
) -> dict[_Tokens, float]:
    """Each pass goes one token deeper, with a row for each different start. `logits` are those after the prompt."""
    starts: dict[_Tokens, float] = {(): 0.0}
    scores = {}
    while starts:
        following = logits.log_softmax(-1).cpu()
        row_of = {start: row for row, start in enumerate(starts)}
        length = len(next(iter(starts)))
        longer = {}
        for answer in answers:
            start = answer[:length]
            if len(answer) == length:
                scores[answer] = starts[start] + float(following[row_of[start], stops].logsumexp(-1))
            elif len(answer) > length:
                longer[answer[: length + 1]] = starts[start] + float(following[row_of[start], answer[length]])
        if starts := longer:
            rows.select([row_of[start[:-1]] for start in starts])
            logits = rows.forward([start[-1:] for start in starts])
    return scores
