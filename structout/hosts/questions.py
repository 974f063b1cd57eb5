"""One prompt with the form that its answer must have, and the reading of what the model then wrote."""

from collections.abc import Sequence
from typing import Any, NamedTuple

from structout.errors import GrammarError, LimitError
from structout.grammar import Grammar
from structout.hosts.answers import Answer, IncompleteAnswerError
from structout.hosts.fields import Alignment, fields_of
from structout.hosts.inventions import certain_start, ends_in_optional_quote, without_inventions
from structout.hosts.loop.transcript import Transcript
from structout.hosts.prompts import Message, ModelInput
from structout.hosts.quotes import has_quotes
from structout.hosts.values import value_of
from structout.inspection.document import Document
from structout.intake.stand_ins import Spec
from structout.matcher import Matcher
from structout.options import Options
from structout.processors.budget import place_after
from structout.specs import JsonSchema
from structout.tokenizer import Tokenizer

DEFAULT_MAX_TOKENS = 512


class Form(NamedTuple):
    """What an answer must look like."""

    output_type: object
    """As the caller gave it."""
    spec: Spec
    grammar: Grammar


class Question:
    def __init__(
        self, chat: Sequence[Message], prompt: ModelInput, form: Form, options: Options, room: int | None, row: int
    ) -> None:
        """`room` is what the prompt leaves of the model's context."""
        self.prompt = prompt
        self.form = form
        self.row = row
        self.limit, self.options = budgeted(form.grammar, options, room)
        """The generation is cut off after `limit` tokens."""
        self.is_short_of_context = self.limit == room
        self.transcript = Transcript()
        self._chat = chat
        self._tokenizer: Tokenizer = form.grammar.tokenizer

    def matcher(self) -> Matcher:
        return self.form.grammar._matcher(self.options)

    def reader(self) -> Matcher:
        """A matcher that is to follow what has been written, and so needs no budget."""
        return self.form.grammar._matcher(self.options._replace(max_tokens=None))

    def answer(self, details: bool) -> Answer[Any]:
        """Raises the error that ended the generation, if any, and that of a validator."""
        transcript, matcher = self.transcript, self.reader()
        if transcript.failure:
            raise transcript.failure
        has_stopped = not (self.options.stop_tokens or frozenset()).isdisjoint(transcript.tokens[-1:])
        tokens = transcript.tokens[:-1] if has_stopped else transcript.tokens
        if not matcher.accept(tokens):  # A later processor can undo the mask.
            escaped = "generate chose a token that the grammar forbids"
            raise matcher.error or IncompleteAnswerError(escaped, self._tokenizer.decode(tokens))
        text = self._tokenizer.decode(matcher.answer_tokens)
        written = Alignment(text, tokens, transcript.steps, self._tokenizer)
        reason, pointer = self._cut(matcher, written, has_stopped)
        thought = self._thought(tokens, text, matcher.in_answer)
        text, confidence = self._reviewed(written, matcher.can_stop)
        confidence = confidence if details else {}
        if reason is None:
            return Answer(self._value(text), text, thought, confidence)
        cut = IncompleteAnswerError(
            reason, text if matcher.in_answer else self._tokenizer.decode(tokens), None, pointer
        )
        if matcher.can_stop:
            try:
                cut = IncompleteAnswerError(reason, text, self._value(text), pointer, has_value=True)
            except ValueError as error:  # A validator's refusal may only be due to the cut.
                cut.__cause__ = error
        return Answer(cut.value, text, thought, confidence, cut)

    def may_drop_string(self, matcher: Matcher) -> bool:
        """Whether the matcher is inside a string that `answer` drops if the mask overrides the model there."""
        spec = self.form.spec
        if not (isinstance(spec, JsonSchema) and has_quotes(spec)):
            return False
        return ends_in_optional_quote(spec, self._tokenizer.decode(matcher.answer_tokens))

    def certain_start(self, text: str, tokens: Sequence[int]) -> str:
        """The text of the first `tokens`, without the values that `answer` may drop."""
        if not isinstance(self.form.spec, JsonSchema):
            return text
        steps = self.transcript.steps[: len(tokens)]
        if not (has_quotes(self.form.spec) or any(step.is_refused for step in steps)):
            return text
        return certain_start(self.form.spec, Alignment(text, tokens, steps, self._tokenizer))

    def _reviewed(self, written: Alignment, is_valid: bool) -> tuple[str, dict[str, float]]:
        """The text without invented values, and the confidence in each that is left."""
        text = written.text.decode()
        if not isinstance(self.form.spec, JsonSchema):
            return text, {"": written.whole_belief()}
        fields = fields_of(text)
        if is_valid:
            text, fields = without_inventions(self.form.grammar, self.form.spec, written, fields)
        beliefs = zip(fields_of(text), written.confidences(fields), strict=True)  # An item's pointer may have changed.
        # The root has an entry only if it is a single value, or empty.
        return text, {field.pointer: belief for field, belief in beliefs if field.path or field.is_leaf}

    def _value(self, text: str) -> Any:
        return value_of(text, self.form.output_type, self.form.spec, self._chat)

    def _cut(self, matcher: Matcher, written: Alignment, has_stopped: bool) -> tuple[str | None, str | None]:
        """Why the model could not finish as it meant to, and the pointer of the value that it was then writing."""
        steps, stops = self.transcript.steps, self.options.stop_tokens or frozenset()
        index = next((index for index, step in enumerate(steps) if step.cut_by), None)
        if index is None and matcher.can_stop and (has_stopped or stops.issuperset(matcher.allowed_tokens())):
            return None, None
        start = written.text[: None if index is None else max(written.starts[index], 0)].decode(errors="ignore")
        place = place_after(start)
        advice = "the prompt leaves no more of the context" if self.is_short_of_context else "raise max_tokens"
        if index is None:
            reason = f"it was cut off after {len(self.transcript.tokens):,} tokens"
            reason += f"; {advice}" if len(self.transcript.tokens) == self.limit else ""
        elif steps[index].cut_by == "budget":
            reason = f"it was kept within {self.limit:,} tokens against the model's choice, {place}; {advice}"
        elif steps[index].cut_by == "separator":
            reason = f"the model wanted a number such as 1,250, {place}; `model.generate` cannot go back to mend that"
        else:
            reason = f"the model wanted a number with more digits than the schema allows, {place}"
        return reason, Document(start).pointer() if isinstance(self.form.spec, JsonSchema) else None

    def _thought(self, tokens: list[int], answer: str, has_ended: bool) -> str | None:
        if (reasoning := self.options.reasoning) is None:
            return None
        start, end = (marker_text(marker, self._tokenizer) for marker in (reasoning.start, reasoning.end))
        before = self._tokenizer.decode(tokens).removesuffix(answer)
        if has_ended and end not in before:
            return None
        return before.partition(end)[0].strip().removeprefix(start.strip()).strip()


def marker_text(marker: str | Sequence[int], tokenizer: Tokenizer) -> str:
    return marker if isinstance(marker, str) else tokenizer.decode(marker)


def budgeted(grammar: Grammar, options: Options, room: int | None) -> tuple[int, Options]:
    """The most tokens of an answer, and options with which it ends within them. `LimitError` if no answer fits.

    By default that is a fixed allowance on top of the shortest answer.
    """
    check_room(room)
    shortest = _shortest(grammar, options)
    limit = DEFAULT_MAX_TOKENS + (shortest or 0) if options.max_tokens is None else options.max_tokens
    limit = min(limit, room or limit)
    options = options._replace(max_tokens=None if shortest is None else limit)
    grammar._matcher(options)
    return limit, options


def check_room(room: int | None) -> None:
    if room is not None and room < 1:
        raise LimitError(f"the prompt is {1 - room:,} tokens too long for the model's context", "max_tokens")


def _shortest(grammar: Grammar, options: Options) -> int | None:
    """None for a grammar that cannot promise to finish."""
    try:
        grammar._matcher(options._replace(max_tokens=1))
    except LimitError as error:
        return error.needed
    except GrammarError:
        return None
    return 1
