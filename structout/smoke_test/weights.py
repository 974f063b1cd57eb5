"""The checks that run the model."""

import json
import math
import re
from collections.abc import Iterator, Sequence
from contextlib import suppress

import numpy as np

from structout.compiler import compile
from structout.errors import StructoutError
from structout.hosts.decoding import decode
from structout.hosts.runners import Logits, Read, Runner
from structout.hosts.sampling import Sampler
from structout.hosts.transcript import check_numbers
from structout.hosts.writer import Writer
from structout.lazy import lazy
from structout.models.sources import GgufModel
from structout.smoke_test.results import Inconclusive, Result, encoded, result_of
from structout.specs import JsonSchema

SCHEMA = JsonSchema(
    {
        "type": "object",
        "properties": {"city": {"type": "string", "maxLength": 20}, "capital": {"type": "boolean"}},
        "required": ["city", "capital"],
        "additionalProperties": False,
    }
)
_PROMPT = 'Name a city, and say whether it is a capital. Answer in JSON, such as {"city": "Lyon", "capital": false}.'
_MAX_TOKENS = 48
_NARROW = 0.5
"""A mask that allows more of the vocabulary, as inside a string, would agree with any model."""
_LEAST_ALLOWED = 0.25

# A model that follows orders can predict the copy, and so can one that only continues text.
_SENTENCE = "One, two, three, four, five, six, seven, eight."
_GIVEN_AWAY = 2
"""How many tokens of the copy are not scored, since a model may open its answer otherwise."""
_POOR_PERPLEXITY = 20


def check_weights(model: GgufModel) -> Iterator[Result]:
    checks = _Checks(model)
    yield (generation := result_of("generation", checks.generation))
    if generation.status == "ok":
        yield result_of("allowed probability", checks.allowed_probability)
        yield result_of("weights", checks.perplexity)


class _Checks:
    def __init__(self, model: GgufModel) -> None:
        self._model = model
        self._allowed: list[float] = []

    @lazy
    def _runner(self) -> Runner:
        return self._model.runner()

    def generation(self) -> str:
        tokenizer = self._model.tokenizer
        prompt = encoded(self._model.encode, _PROMPT, "skipped")
        matcher = compile(SCHEMA, tokenizer).matcher(max_tokens=_MAX_TOKENS)

        shares = self._allowed

        class Observer(Sampler):
            def adjust(self, answer: Sequence[int], logits: Logits) -> Logits:
                allowed = [token for token in matcher.allowed_tokens() if token < len(logits)]
                if len(allowed) < _NARROW * len(logits):
                    shares.append(float(np.exp(_log_softmax(logits)[allowed]).sum()))
                return logits

        writer = Writer(matcher, prompt, _MAX_TOKENS, Observer())
        list(decode(self._runner, [writer]))
        if writer.failure:
            raise writer.failure
        text = tokenizer.decode(writer.tokens, skip_special_tokens=True)
        with suppress(ValueError):
            match json.loads(text):
                case {"city": str(city), "capital": bool(), **others} if len(city) <= 20 and not others:
                    return re.sub(r"\s+", " ", text)
        raise StructoutError(f"the answer is not valid: {text}")

    def allowed_probability(self) -> str:
        mean = float(np.mean(self._allowed))
        found = (
            f"the model itself put {mean:.1%} of its probability on the allowed tokens "
            f"(the mean of {len(self._allowed)} steps outside strings; the least was {min(self._allowed):.1%})"
        )
        if mean < _LEAST_ALLOWED:
            raise Inconclusive("warning", f"{found}, so the mask wrote this answer, not the model")
        return found

    def perplexity(self) -> str:
        """Chance would score the size of the vocabulary, and a sound model scores little more than 1."""
        tokenizer = self._model.tokenizer
        copy = tokenizer.encode(_SENTENCE)
        prompt = self._model.encode(f"Repeat this line: {_SENTENCE}\n")
        self._runner.start([prompt], len(copy))
        losses = []
        for at in range(_GIVEN_AWAY, len(copy)):
            ((logits,),) = self._runner.forward({0: Read(copy[:at])})
            check_numbers(logits)
            losses.append(-_log_softmax(logits)[copy[at]])
        perplexity = math.exp(min(float(np.mean(losses)), 100))
        found = f"perplexity {perplexity:,.1f}" if perplexity < 1e9 else f"perplexity {perplexity:.0e}"
        found += f" on a line that it was asked to repeat, where guessing scores {tokenizer.vocab_size:,}"
        if perplexity > math.sqrt(tokenizer.vocab_size):  # nearer to guessing than to knowing
            raise StructoutError(f"the weights are random or damaged, or belong to another vocabulary: {found}")
        if perplexity > _POOR_PERPLEXITY:
            raise Inconclusive("warning", f"the weights may be damaged: {found}")
        return found


def _log_softmax(logits: Logits) -> Logits:
    shifted: Logits = logits - logits.max()
    shifted -= np.log(np.exp(shifted).sum())
    return shifted
