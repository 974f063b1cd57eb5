"""How likely a transformers model finds each of a few answers."""

from collections.abc import Iterable, Iterator, Mapping
from enum import Enum
from typing import Any, get_args

import numpy as np

from structout.errors import LimitError, StructoutError
from structout.hosts.loop.transcript import NAN_LOGITS
from structout.hosts.prompts import Prompt, PromptFormat, as_batch, messages_of, takes_natural_space, with_user_text
from structout.hosts.questions import check_room
from structout.hosts.transformers.context import context_length, decoder_prompt, room_for_answer
from structout.hosts.transformers.generation import check_pair, stop_tokens
from structout.hosts.transformers.scoring import Scorer, Tokens
from structout.specs import Choice
from structout.tokenizer import Tokenizer, load_tokenizer

Choices = Iterable[str | Enum] | Choice


def classify(
    model: Any,
    tokenizer: Any,
    prompt: Prompt | Iterable[Prompt],
    choices: Choices,
    *,
    show_schema: bool = False,
    chat_template_kwargs: Mapping[str, Any] | None = None,
) -> Any:
    """Each choice's probability of being the model's whole answer, given that it is one of them; likeliest first.

    A list of prompts gives a list of such dicts. `choices` are strings, a `Literal` of strings, a `Choice`, or an
    `Enum` of strings, whose members are then the keys. A choice is scored with the stop token after it, so "yes" gains
    nothing from "yes, but". `show_schema` lists the choices in the prompt.
    """
    check_pair(model, tokenizer)
    prompt_format = PromptFormat(tokenizer, chat_template_kwargs)
    vocabulary = load_tokenizer(prompt_format.tokenizer)
    opening = decoder_prompt(model) if model.config.is_encoder_decoder else None
    scorer = Scorer(model, vocabulary, stop_tokens(vocabulary, model.generation_config.eos_token_id), opening)
    texts = _texts(choices)
    instruction = f"Answer with one of: {', '.join(texts.values())}" if show_schema and prompt_format.is_chat else None

    def classified(prompt: Prompt) -> dict[Any, float]:
        encoded = prompt_format.encode(with_user_text(messages_of(prompt), instruction) if instruction else prompt)
        natural_space = takes_natural_space(prompt, prompt_format.is_chat)
        spellings = {choice: _spellings(vocabulary, text, natural_space) for choice, text in texts.items()}
        answers = sorted({tokens for ways in spellings.values() for tokens in ways})
        check_room(room := room_for_answer(context_length(model), len(encoded.ids), opening))
        if room is not None and (longest := max(map(len, answers))) > room:
            reason = f"a choice takes {longest:,} tokens, and the prompt leaves {room:,} of the model's context"
            raise LimitError(reason, "max_tokens")
        scores = scorer.log_probabilities(encoded, answers)
        if np.isnan(list(scores.values())).any():
            raise StructoutError(NAN_LOGITS)
        totals = np.array([np.logaddexp.reduce([scores[tokens] for tokens in ways]) for ways in spellings.values()])
        found = zip(spellings, np.exp(totals - np.logaddexp.reduce(totals)).tolist(), strict=True)
        return dict(sorted(found, key=lambda pair: -pair[1]))

    given: Any = list(prompt) if isinstance(prompt, Iterator) else prompt
    prompts = as_batch(given)
    return classified(given) if prompts is None else list(map(classified, prompts))


def _texts(choices: Any) -> dict[Any, str]:
    """By the key that each has in the result."""
    if isinstance(choices, Choice):
        choices = choices.options
    elif isinstance(choices, Iterator):
        choices = list(choices)
    texts = Choice(choices).options
    members = {choice.value: choice for choice in get_args(choices) or choices if isinstance(choice, Enum)}
    return {members.get(text, text): text for text in texts}


def _spellings(vocabulary: Tokenizer, text: str, natural_space: bool) -> list[Tokens]:
    """A model may open its answer with a space that is no part of it. SentencePiece drops even one that is."""
    if text.startswith(" "):
        ways = [f" {text}" if vocabulary.drops_leading_space else text]
    else:
        ways = [f" {text}", text] if natural_space or vocabulary.drops_leading_space else [text]
    return [tuple(vocabulary.encode_fragment(way)) for way in ways]
