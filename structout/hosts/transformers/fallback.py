"""Answers by way of transformers' own `generate`, for the options and models that our decoding loop lacks."""

from collections.abc import Generator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import nullcontext
from queue import SimpleQueue
from typing import TYPE_CHECKING, Any

from structout.errors import StructoutError
from structout.hosts.loop.numbers import Integer, end_of_number, integer_before, takes
from structout.hosts.loop.transcript import NAN_LOGITS, Step, Transcript, bytes_of, next_after_number, observe, piece_of
from structout.hosts.questions import Question
from structout.hosts.transformers.context import setting
from structout.hosts.transformers.forward import on_device
from structout.processors.transformers import MaskedStep, TransformersProcessor, on_host

if TYPE_CHECKING:
    from torch import Tensor


_GREEDY = {"do_sample": False, "num_beams": 1, "stop_strings": None}


class GenerateCall:
    """`model.generate` with the caller's keywords, over prompts that each have a grammar and a budget."""

    def __init__(
        self, model: Any, tokenizer: Any, stops: list[int], opening: list[int] | None, keywords: Mapping[str, Any]
    ) -> None:
        """`opening` is what the answer of an encoder-decoder model follows."""
        self._model, self._tokenizer, self._stops, self._opening = model, tokenizer, stops, opening
        self._keywords = keywords

    def generate(self, questions: Sequence[Question], mask: Any, **more: Any) -> Any:
        # The budget ends each answer. A stop token that transformers forces would hide that the model wanted more.
        fixed = {"num_return_sequences": 1, "pad_token_id": self._stops[0], "forced_eos_token_id": None}
        keywords = {**self._keywords, **fixed, **self._inputs(questions), **more}
        keywords["logits_processor"] = [*(keywords.get("logits_processor") or ()), mask]
        limit = max(question.limit for question in questions)
        return self._model.generate(max_new_tokens=limit, eos_token_id=self._stops, **keywords)

    def write(
        self, questions: Sequence[Question], details: bool, seed: int | None, live: bool
    ) -> Generator[None, None, None]:
        recorders = [_Recorder(question, details) for question in questions]
        rows = (yield from self._streamed(recorders[0], seed)) if live else self._rows(recorders, seed)
        # A look ahead runs one row alone, and the caller's processors may expect all rows of a batch at once.
        processors = self._keywords.get("logits_processor") if len(questions) == 1 else None
        greedy = GenerateCall(
            self._model, self._tokenizer, self._stops, self._opening, _GREEDY | {"logits_processor": processors}
        )
        for question, recorder, row in zip(questions, recorders, rows, strict=True):
            question.transcript = recorder.transcript(row)
            greedy._mark_separated_number(question)

    def _streamed(self, recorder: "_Recorder", seed: int | None) -> Generator[None, None, list[list[int]]]:
        """`generate` only calls back, so it runs in a thread."""
        streamer, shown = _Streamer(self._answer_start([recorder.question])), recorder.question.transcript
        with ThreadPoolExecutor(1, "structout-stream") as pool:
            running = pool.submit(self._rows, [recorder], seed, streamer=streamer, num_beams=1)
            running.add_done_callback(lambda _: streamer.queue.put(None))
            try:
                for token in iter(streamer.queue.get, None):
                    recorder.extend(shown, token)
                    shown.settled += 1
                    yield
            finally:
                streamer.is_closed = True
            return running.result()

    def _rows(self, recorders: Sequence["_Recorder"], seed: int | None, **more: Any) -> list[list[int]]:
        """The tokens of each answer, and the padding after its stop token."""
        import torch

        questions = [recorder.question for recorder in recorders]
        start = self._answer_start(questions)
        criteria = _Criteria(self._criteria(), start)
        more |= {"stop_strings": None, "stopping_criteria": [criteria]}
        with nullcontext() if seed is None else torch.random.fork_rng():
            if seed is not None:
                torch.manual_seed(seed + questions[0].row)
            output = self.generate(questions, _BatchProcessor(recorders, self._stops[0]), **more)
        return list(map(criteria.until_stopped, getattr(output, "sequences", output)[:, start:].tolist()))

    def _mark_separated_number(self, question: Question) -> None:
        """`generate` cannot go back to make 1250 of `1,250`. The 1 that it has left is a cut answer."""
        tokens, steps, matcher = question.transcript.tokens, question.transcript.steps, question.reader()
        tokenizer = matcher.grammar.tokenizer
        for index, (token, step) in enumerate(zip(tokens, steps, strict=True)):
            ahead = [next_after_number(tokenizer, step, token)]
            if integer := integer_before(matcher, piece_of(tokenizer, ahead[0])):
                # For as long as the answer went the model's way, its steps tell what the model wanted next.
                while (end := index + len(ahead)) < len(steps) and tokens[end - 1] == ahead[-1]:
                    ahead.append(steps[end].top)
                if integer.may_go_on(bytes_of(tokenizer, ahead)):
                    ahead = self._look_ahead(question, integer, tokens[:index], ahead)
                _, rest = integer.rest(bytes_of(tokenizer, ahead))
                if rest.isdigit() or (rest and takes(matcher, rest)):
                    steps[index] = step._replace(cut_by="separator")
                    return
            matcher.accept(token)

    def _look_ahead(self, question: Question, integer: Integer, before: list[int], ahead: list[int]) -> list[int]:
        """`ahead` follows the tokens `before`. Have the model go on with no mask, until the number's end is clear."""
        start, forced = self._answer_start([question]), [*before, *ahead]

        def forcing(input_ids: "Tensor", scores: "Tensor") -> "Tensor":
            at = input_ids.shape[1] - start
            return _only(forced[at], scores) if at < len(forced) else scores

        def is_clear(input_ids: "Tensor", scores: Any) -> bool:
            text = bytes_of(question.form.grammar.tokenizer, input_ids[0, start + len(before) :].tolist())
            return bool(text) and not integer.may_go_on(text)

        output = self.generate([question], forcing, stopping_criteria=[is_clear], return_dict_in_generate=True)
        return list(output.sequences[0, start + len(before) :].tolist())

    def _criteria(self) -> list[Any]:
        from transformers import StopStringCriteria

        strings = setting(self._model, self._keywords, "stop_strings")
        given = list(self._keywords.get("stopping_criteria") or ())
        return [*given, StopStringCriteria(self._tokenizer, strings)] if strings else given

    def _answer_start(self, questions: Sequence[Question]) -> int:
        return len(self._opening or max((question.prompt.ids for question in questions), key=len))

    def _inputs(self, questions: Sequence[Question]) -> dict[str, Any]:
        """Not the tokenizer's padding: it may have no pad token, and may pad on the wrong side."""
        import torch

        prompts, model = [question.prompt.ids for question in questions], self._model
        width = max(map(len, prompts))
        ids = torch.full((len(prompts), width), self._stops[0])
        attention = torch.zeros_like(ids)
        for row, prompt in enumerate(prompts):
            place = slice(len(prompt)) if self._opening else slice(width - len(prompt), None)
            ids[row, place], attention[row, place] = torch.tensor(prompt), 1
        inputs = {"input_ids": ids, "attention_mask": attention, **questions[0].prompt.media}
        if self._opening:
            inputs["decoder_input_ids"] = torch.tensor([self._opening] * len(prompts))
        return on_device(model, inputs)


class _Recorder(TransformersProcessor):
    """Masks the rows of one question, and notes each step. Beams and drafts write much that is dropped in the end."""

    def __init__(self, question: Question, details: bool) -> None:
        grammar = question.form.grammar
        super().__init__(grammar.tokenizer, grammar._matcher, question.options)
        self.failure: StructoutError | None = None
        self.question = question
        self._details = details
        self._steps: dict[int, Step] = {}
        """By the hash of the tokens before each."""
        self._was_best_beam_cut = False

    def extend(self, transcript: Transcript, token: int) -> None:
        """Add a token that `generate` has kept, with its step."""
        transcript.steps.append(self._steps.get(hash(tuple(transcript.tokens))) or Step(token, {}))
        transcript.tokens.append(token)

    def transcript(self, row: list[int]) -> Transcript:
        """That of the row that `generate` gave."""
        found, stops = Transcript(), self.question.options.stop_tokens or ()
        found.failure = self.failure
        for token in row[: self.question.limit]:
            self.extend(found, token)
            if token in stops:
                break
        if self._was_best_beam_cut:  # This beam may have won only because the budget cut a better one.
            found.steps[-1] = found.steps[-1]._replace(cut_by="budget")
        if not (self._steps or self.failure):
            found.failure = StructoutError("with these options transformers drops all logits processors")
        return found

    def _watch(self, step: MaskedStep) -> None:
        if step.beams > 1:
            super()._watch(step)
        for row, matcher in enumerate(step.call.rows.matchers):
            if matcher is None:
                continue
            scores, masked = on_host(step.scores[row]), on_host(step.masked[row])
            if end := end_of_number(matcher, scores, masked):
                step.masked[row, end[0]] = masked[end[0]] = end[1]
            if not step.is_draft:
                self._steps[hash(matcher.tokens)] = observe(matcher, scores, masked, step.temperature, self._details)

    def _report(self, tokens: tuple[int, ...], row: int | None) -> None:
        self._was_best_beam_cut = True


class _BatchProcessor:
    """Hands each question its own rows, of which it has several under beam search. One that fails is stopped alone."""

    supports_continuous_batching = False

    def __init__(self, recorders: Sequence[_Recorder], stop_token: int) -> None:
        self._recorders = recorders
        self._stop_token = stop_token

    def __call__(self, input_ids: "Tensor", scores: "Tensor") -> "Tensor":
        import torch

        count = len(self._recorders)
        return torch.cat(list(map(self._masked, self._recorders, input_ids.chunk(count), scores.chunk(count))))

    def _masked(self, recorder: _Recorder, input_ids: "Tensor", scores: "Tensor") -> "Tensor":
        if recorder.failure is None:
            try:
                if scores.isnan().any():  # A mask would make a valid answer even of these.
                    raise StructoutError(NAN_LOGITS)
                return recorder(input_ids, scores)
            except StructoutError as error:
                recorder.failure = error
        return _only(self._stop_token, scores)


def _only(token: int, scores: "Tensor") -> "Tensor":
    """Scores that leave no other choice."""
    forced = scores.new_full(scores.shape, float("-inf"))
    forced[:, token] = 0
    return forced


class _Criteria:
    """Notes which answers the caller's stopping criteria end, since a batch pads those with stop tokens."""

    def __init__(self, criteria: list[Any], answer_start: int) -> None:
        from transformers import StoppingCriteriaList

        self._criteria = StoppingCriteriaList(criteria)
        self._answer_start = answer_start
        self._stopped: set[tuple[int, ...]] = set()

    def __call__(self, input_ids: "Tensor", scores: Any, **more: Any) -> "Tensor":
        is_done: Tensor = self._criteria(input_ids, scores, **more)
        if self._criteria:
            self._stopped.update(map(tuple, input_ids[is_done, self._answer_start :].tolist()))
        return is_done

    def until_stopped(self, row: list[int]) -> list[int]:
        return min((list(start) for start in self._stopped if row[: len(start)] == list(start)), key=len, default=row)


class _Closed(Exception):
    """Ends a `generate` whose answer nobody reads any more."""


class _Streamer:
    """transformers gives it the prompt, and then each token once it is certain."""

    def __init__(self, prompt_length: int) -> None:
        self.queue: SimpleQueue[int | None] = SimpleQueue()
        self.is_closed = False
        self._skipped = prompt_length

    def put(self, ids: "Tensor") -> None:
        if self.is_closed:
            raise _Closed
        tokens = ids.flatten().tolist()
        for token in tokens[self._skipped :]:
            self.queue.put(token)
        self._skipped = max(self._skipped - len(tokens), 0)

    def end(self) -> None:
        """The end is sent when the thread is done, so that an error ends the stream too."""
