"""Runs transformers' `generate` over a batch in which each prompt has a grammar and a budget of its own."""

import warnings
from collections.abc import Iterable, Mapping, Sequence
from typing import TYPE_CHECKING, Any

from structout.backends.protocol import BackendChoice
from structout.compiler import check_backend, compile
from structout.errors import StructoutError
from structout.grammar import Grammar
from structout.hosts.answers import NAN_LOGITS, IncompleteAnswerError, budget_for
from structout.hosts.prompts import (
    Prompt,
    answer_start,
    check_pair,
    encode_prompt,
    room_for_answer,
    stop_tokens,
    template_variables,
)
from structout.hosts.values import spec_and_backend, value_of
from structout.matcher import Matcher
from structout.options import Options, Reasoning
from structout.processors.budget import BudgetWarning
from structout.processors.transformers import Step, TransformersProcessor
from structout.specs import JsonSchema
from structout.specs.kinds import KeyOrder
from structout.tokenizer import load_tokenizer

if TYPE_CHECKING:
    from torch import Tensor


class Generation:
    """A model, and the options that all prompts of one call share."""

    def __init__(
        self,
        model: Any,
        tokenizer: Any,
        *,
        max_tokens: int | None = None,
        key_order: KeyOrder | None = None,
        chat_template_kwargs: Mapping[str, Any] | None = None,
        bad_words: Iterable[str] | None = None,
        reasoning: Reasoning | None = None,
        backend: BackendChoice = "auto",
        **generate_options: Any,
    ) -> None:
        check_pair(model, tokenizer)
        if clash := {"max_length", "max_new_tokens"} & generate_options.keys():
            raise TypeError(f"pass max_tokens in place of {clash.pop()}, so that the answer can be finished in time")
        if generate_options.get("num_return_sequences", 1) != 1:
            raise TypeError("this gives one answer; for several, pass grammar.logits_processor() to model.generate")
        if key_order is not None:
            JsonSchema(True, key_order=key_order)  # A bad option is an error even where no schema takes it.
        self._model, self._tokenizer = model, tokenizer
        self._key_order, self._backend = key_order, check_backend(backend)
        self._variables = template_variables(tokenizer, chat_template_kwargs)
        self._generate_options = generate_options
        if generate_options.get("stop_strings"):
            generate_options["tokenizer"] = tokenizer
        eos = self._generate_options.pop("eos_token_id", model.generation_config.eos_token_id)
        self._stops = stop_tokens(load_tokenizer(tokenizer), eos)
        self._options = Options.of(self._stops, bad_words, max_tokens, reasoning)

    def grammar(self, output_type: object) -> Grammar:
        spec, backend = spec_and_backend(output_type, self._key_order, self._backend)
        return compile(spec, self._tokenizer, backend=backend)

    def question(self, prompt: Prompt, output_type: object, grammar: Grammar) -> "Question":
        ids = encode_prompt(self._tokenizer, prompt, self._variables)
        return Question(ids, output_type, grammar, self._options, room_for_answer(self._model, len(ids)))

    def fit_together(self, questions: Sequence["Question"]) -> bool:
        """Each row runs until the last has ended, and must stay within the model's context meanwhile."""
        room = room_for_answer(self._model, max(len(question.prompt) for question in questions))
        return room is None or max(question.limit for question in questions) <= room

    def answer_start(self, questions: Sequence["Question"]) -> int:
        return answer_start(self._model, max(len(question.prompt) for question in questions))

    def run(self, questions: Sequence["Question"], **more_options: Any) -> list[list[int]]:
        """The tokens that follow each prompt."""
        # The budget ends each answer. A stop token that transformers forces would hide that the model wanted more.
        fixed = {"num_return_sequences": 1, "pad_token_id": self._stops[0], "forced_eos_token_id": None}
        options: dict[str, Any] = self._generate_options | fixed | more_options
        processors = [*(options.pop("logits_processor", None) or ()), _BatchProcessor(questions, self._stops[0])]
        # BART's and NLLB's first token is forced, and transformers counts it as new.
        forced = self.answer_start(questions) - 1 if self._model.config.is_encoder_decoder else 0
        output = self._model.generate(
            **self._padded([question.prompt for question in questions]),
            logits_processor=processors,
            max_new_tokens=forced + max(question.limit for question in questions),
            eos_token_id=self._stops,
            **options,
        )
        tokens: list[list[int]] = getattr(output, "sequences", output)[:, self.answer_start(questions) :].tolist()
        return tokens

    def _padded(self, prompts: list[list[int]]) -> dict[str, "Tensor"]:
        """Not the tokenizer's padding: it may have no pad token, and may pad on the wrong side."""
        import torch

        width = max(map(len, prompts))
        ids = torch.full((len(prompts), width), self._stops[0])
        attention = torch.zeros_like(ids)
        for row, prompt in enumerate(prompts):
            place = slice(len(prompt)) if self._model.config.is_encoder_decoder else slice(width - len(prompt), None)
            ids[row, place], attention[row, place] = torch.tensor(prompt), 1
        return {"input_ids": ids.to(self._model.device), "attention_mask": attention.to(self._model.device)}


class Question:
    """One prompt, and the form that its answer must have."""

    def __init__(
        self, prompt: list[int], output_type: object, grammar: Grammar, options: Options, room: int | None
    ) -> None:
        self.prompt = prompt
        self.grammar = grammar
        self.failure: StructoutError | None = None
        """Why its row had to be ended."""
        self._output_type = output_type
        self._options = options._replace(max_tokens=None)
        others = {name: value for name, value in options._asdict().items() if name != "max_tokens"}
        self.limit, promised = budget_for(grammar, options.max_tokens, room, **others)
        self.processor = _RecordingProcessor(grammar, options._replace(max_tokens=promised))

    def matcher(self) -> Matcher:
        return self.grammar._matcher(self._options)

    def value(self, tokens: list[int], row: int | None = None) -> Any:
        """The value of what `generate` wrote. A warning points to the line that called the public function."""
        if self.failure:
            raise self.failure
        tokens = self._before_stop(tokens)
        text = self._checked_text(tokens)
        if warning := self._budget_warning(tokens, row):
            warnings.warn(warning, stacklevel=3)
        return value_of(text, self._output_type, self.grammar.spec)

    def _checked_text(self, tokens: list[int]) -> str:
        """A later processor can undo the mask, and some modes of `generate` drop all processors."""
        matcher, decode = self.matcher(), self.grammar.tokenizer.decode
        if not matcher.accept(tokens):
            reason = "generate chose a token that the grammar forbids"
            raise matcher.error or IncompleteAnswerError(reason, decode(tokens))
        if not matcher.can_stop:
            raise IncompleteAnswerError(f"the generation was cut off after {len(tokens):,} tokens", decode(tokens))
        return decode(matcher.answer_tokens)

    def _budget_warning(self, tokens: list[int], row: int | None) -> BudgetWarning | None:
        start = self.processor.overridden_after(tokens)
        if start is None and len(tokens) == self.limit:  # It could not be steered, and was cut off where it is valid.
            start = tuple(tokens)
        return None if start is None else BudgetWarning.after(self.grammar.tokenizer.decode(start), self.limit, row)

    def _before_stop(self, tokens: list[int]) -> list[int]:
        stops, tokens = self._options.stop_tokens or (), tokens[: self.limit]
        return tokens[: next((at for at, token in enumerate(tokens) if token in stops), None)]


class _RecordingProcessor(TransformersProcessor):
    """It does not warn, because beams and drafts write much that is no part of the answer in the end."""

    def __init__(self, grammar: Grammar, options: Options) -> None:
        super().__init__(grammar.tokenizer, grammar._matcher, options)
        # The starts of answers after which the budget overrode the model.
        self._starts: set[tuple[int, ...]] = set()
        self._best_beam: tuple[int, ...] | None = None

    def overridden_after(self, answer: list[int]) -> tuple[int, ...] | None:
        """If the best beam was overridden, an answer that was not may have won only for that reason."""
        starts = (start for start in self._starts if tuple(answer[: len(start)]) == start)
        return min(starts, key=len, default=self._best_beam)

    def _watch_budget(self, step: Step, masked: "Tensor") -> None:
        if step.beams > 1:
            super()._watch_budget(step, masked)
        for row, matcher in enumerate(step.call.rows.matchers):
            if matcher and not step.is_draft and step.is_overridden(row, matcher):
                self._starts.add(matcher.tokens)

    def _report(self, tokens: tuple[int, ...], row: int | None) -> None:
        self._best_beam = tokens


class _BatchProcessor:
    """Hands each question its own rows, of which it has several under beam search. One that fails is stopped alone."""

    supports_continuous_batching = False

    def __init__(self, questions: Sequence[Question], stop_token: int) -> None:
        self._questions = questions
        self._stop_token = stop_token

    def __call__(self, input_ids: "Tensor", scores: "Tensor") -> "Tensor":
        import torch

        count = len(self._questions)
        return torch.cat(list(map(self._masked, self._questions, input_ids.chunk(count), scores.chunk(count))))

    def _masked(self, question: Question, input_ids: "Tensor", scores: "Tensor") -> "Tensor":
        if question.failure is None:
            try:
                if scores.isnan().any():  # A mask would make a valid answer even of these.
                    raise StructoutError(NAN_LOGITS)
                return question.processor(input_ids, scores)
            except StructoutError as error:
                question.failure = error
        stopping = scores.new_full(scores.shape, float("-inf"))
        stopping[:, self._stop_token] = 0
        return stopping
