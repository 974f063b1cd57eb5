"""The checks that run the model. A mask makes valid JSON of any logits, so most of them use none."""

import json
import math
import re
from collections.abc import Sequence
from contextlib import suppress
from typing import NamedTuple

import numpy as np

from structout.compiler import compile
from structout.errors import StructoutError, TokenizerError
from structout.hosts.loop.decoding import decode
from structout.hosts.loop.runner import Logits, Read, Runner
from structout.hosts.loop.sampling import Sampler
from structout.hosts.loop.transcript import check_numbers
from structout.hosts.loop.writer import Writer
from structout.lazy import lazy
from structout.matcher import Matcher
from structout.models.gguf import GgufModel
from structout.smoke_test import limits
from structout.smoke_test.results import Doubt
from structout.specs import JsonSchema

SCHEMA = JsonSchema(
    {
        "type": "object",
        "properties": {"city": {"type": "string", "maxLength": 20}, "capital": {"type": "boolean"}},
        "required": ["city", "capital"],
        "additionalProperties": False,
    }
)
_JSON_PROMPT = (
    'Name a city, and say whether it is a capital. Answer in JSON, such as {"city": "Lyon", "capital": false}.'
)
_JSON_TOKENS = 48
_NARROW = 0.5
"""A mask that allows more of the vocabulary, as inside a string, would agree with any model."""
_LEAST_ALLOWED = 0.25

_QUESTIONS = {
    "What is the capital of France? Answer in one short sentence.": "paris",
    "What colour is grass? Answer in one word.": "green",
    "Say hello.": "hello",
}
_ANSWER_TOKENS, _THOUGHT_TOKENS = 128, 2048
_THOUGHT = re.compile(r"think|thought|analysis|reasoning", re.IGNORECASE)

_PASSAGE = "violet anchor 58 marble tiger 903 lantern pepper 17 canyon whistle 642 orchard silver 71 pillow"
_OPENING = f'The password for today is "{_PASSAGE}". Remember it, because you will need it at the end.\n\n'
_TEXT = """\
Bread rises because yeast feeds on the sugars in flour and gives off carbon dioxide. The gas is trapped in the dough, \
which slowly swells to twice its size. In the oven the heat kills the yeast, and the crust turns brown.

When Martha came home that evening, the door was open and the dog was gone. She called his name, but nobody answered. \
"He must have run down to the river again," she said to her brother. They took a lamp and went out to look for him.

The following function returns the largest number in a list:

def largest(numbers):
    best = numbers[0]
    for number in numbers[1:]:
        if number > best:
            best = number
    return best

A train travels 120 miles in 2 hours, so its average speed is 60 miles per hour. At the same speed it would cover \
180 miles in 3 hours.

The Second World War ended in 1945, and the United Nations was founded in the same year. Its headquarters are in New \
York City. The Pacific is the largest ocean on Earth, and Mount Everest is the highest mountain above sea level.

Dear Mr. Brown, thank you for your letter of last week. We are sorry to hear that your order arrived late, and we will \
send you a full refund. Please let us know if you have any further questions.

That is the end. Once again, the password for today is \""""


class Exam(NamedTuple):
    """The tokens of an opening that shows a passage, of varied text, and of the passage again."""

    opening: tuple[int, ...]
    text: tuple[int, ...]
    passage: tuple[int, ...]

    @classmethod
    def of(cls, model: GgufModel) -> "Exam":
        """It is set as an answer, since some chat models predict nothing well outside of one."""
        lead = ""
        if model.is_chat:
            chat = [{"role": "user", "content": "Write something."}, {"role": "assistant", "content": _PASSAGE}]
            with suppress(StructoutError):  # The template's own check reports it.
                lead = model.render(chat, add_generation_prompt=False).partition(_PASSAGE)[0]
        text, passage = map(model.tokenizer.encode_fragment, (_TEXT, _PASSAGE))
        return cls(tuple(model.encode_text(lead + _OPENING)), tuple(text), tuple(passage))

    def predictions(self, runner: Runner) -> Logits:
        """The log-probabilities of all tokens, at each place of the text and the passage."""
        scored = (self.text + self.passage)[:-1]
        if (length := len(self.opening) + len(scored)) > (runner.context_length or length):
            raise StructoutError(f"the text has {length} tokens, and the model's context only {runner.context_length}")
        runner.start([self.opening], len(scored))
        (logits,) = runner.forward({0: Read(scored, len(scored) + 1)})
        for row in logits:  # One at a time, because together they may take half a gigabyte.
            row[:] = _log_softmax(row)
        return logits


class Inference:
    """The checks of one loaded model."""

    def __init__(self, model: GgufModel, runner: Runner) -> None:
        self._model, self._runner = model, runner
        try:
            self.exam = Exam.of(model)
        except TokenizerError as error:
            raise StructoutError("no prompt can be encoded; give the model's own tokenizer with --tokenizer") from error
        self._allowed: list[float] = []

    @lazy
    def predictions(self) -> Logits:
        return self.exam.predictions(self._runner)

    def bits(self) -> tuple[float, float]:
        """What the model needs for each byte of the text, and of the passage."""
        tokens, split = self.exam.text + self.exam.passage, len(self.exam.text)
        bits = -self.predictions[range(len(tokens)), tokens] / math.log(2)
        return float(bits[:split].sum()) / len(_TEXT), float(bits[split:].sum()) / len(_PASSAGE)

    def check_prediction(self) -> str:
        bits, count = self.bits()[0], len(self.exam.text)
        perplexity = 2 ** min(bits * len(_TEXT) / count, 40)
        found = f"{bits:.2f} bits per byte (perplexity {perplexity:,.1f}) on {count} tokens of varied text"
        nats = limits.explained_divergence(limits.quantization_noise(self._model.tensor_list))
        bounds = limits.CHAT_TEXT if self._model.is_chat else limits.BASE_TEXT
        cause = "the weights are random or damaged, or belong to another vocabulary"
        return bounds.judge(bits, found, cause, allowance=nats / math.log(2) * count / len(_TEXT))

    def check_recall(self) -> str:
        bits = self.bits()[1]
        found = f"{bits:.2f} bits per byte to copy a passage from {len(self.exam.text)} tokens back"
        return limits.RECALL.judge(bits, found, "attention is damaged, as by wrong rope settings or unpermuted heads")

    def check_chat(self) -> str:
        """A small model may loop or err on one question, so it has several."""
        answers = []
        for question, expected in _QUESTIONS.items():
            text, has_stopped = self._answer(question)
            if has_stopped and expected in text.lower():
                return f"it stops by itself: {text[-200:]!r}"
            answers.append((text.strip(), has_stopped))
        if answer := next((text for text, has_stopped in answers if text and has_stopped), None):
            raise Doubt(f"it stops, but answers none of {len(answers)} easy questions, and writes {answer[:200]!r}")
        text, has_stopped = answers[0]
        raise StructoutError("it answers nothing" if has_stopped else f"it does not stop, and writes {text[:200]!r}")

    def _answer(self, question: str) -> tuple[str, bool]:
        model, runner = self._model, self._runner
        prompt = model.encode_text(model.render([{"role": "user", "content": question}], enable_thinking=False))
        limit = _THOUGHT_TOKENS if _THOUGHT.search(model.header.chat_template) else _ANSWER_TOKENS
        limit = min(limit, (runner.context_length or len(prompt) + limit) - len(prompt))
        runner.start([prompt], limit)
        answer: list[int] = []
        while len(answer) < limit:
            (logits,) = runner.forward({0: Read(answer)})
            if (token := int(_log_softmax(logits[0]).argmax())) in model.llama_cpp_stops:
                return model.tokenizer.decode(answer), True
            answer.append(token)
        return model.tokenizer.decode(answer), False

    def check_generation(self) -> str:
        tokenizer = self._model.tokenizer
        matcher = compile(SCHEMA, tokenizer).matcher(max_tokens=_JSON_TOKENS)
        writer = Writer(matcher, self._model.encode(_JSON_PROMPT), _JSON_TOKENS, _Observer(matcher, self._allowed))
        for _ in decode(self._runner, [writer]):
            pass
        if writer.failure:
            raise writer.failure
        text = tokenizer.decode(writer.tokens, skip_special_tokens=True)
        with suppress(ValueError):
            match json.loads(text):
                case {"city": str(city), "capital": bool(), **others} if len(city) <= 20 and not others:
                    return re.sub(r"\s+", " ", text)
        raise StructoutError(f"the answer is not valid: {text}")

    def check_allowed_probability(self) -> str:
        """It judges the answer of `check_generation`."""
        mean = float(np.mean(self._allowed))
        found = (
            f"the model itself put {mean:.1%} of its probability on the allowed tokens "
            f"(the mean of {len(self._allowed)} steps outside strings; the least was {min(self._allowed):.1%})"
        )
        if mean < _LEAST_ALLOWED:
            raise Doubt(f"{found}, so the mask wrote this answer, not the model")
        return found


class _Observer(Sampler):
    """Notes how much of its probability the model puts on the allowed tokens, at each step where those are few."""

    def __init__(self, matcher: Matcher, shares: list[float]) -> None:
        super().__init__()
        self._matcher, self._shares = matcher, shares

    def adjust(self, answer: Sequence[int], logits: Logits) -> Logits:
        allowed = [token for token in self._matcher.allowed_tokens() if token < len(logits)]
        if len(allowed) < _NARROW * len(logits):
            self._shares.append(float(np.exp(_log_softmax(logits)[allowed]).sum()))
        return logits


def _log_softmax(logits: Logits) -> Logits:
    check_numbers(logits)
    shifted: Logits = logits - logits.max()
    shifted -= np.log(np.exp(shifted).sum())
    return shifted
