"""Generation with a model that was opened by its name, as the command line does."""

from collections.abc import Generator, Sequence
from typing import Any

from structout.errors import StructoutError
from structout.hosts.generation import Generation
from structout.hosts.loop.runner import Runner
from structout.hosts.loop.sampling import Sampler
from structout.hosts.prompts import ModelInput, Prompt
from structout.hosts.questions import Question, budgeted
from structout.hosts.transformers.context import room_for_answer
from structout.lazy import lazy
from structout.models.sources import Model
from structout.tools.spec import Tools


class ModelGeneration(Generation):
    """The model's own generation settings are not used. The other `options` are those of `Generation`."""

    def __init__(self, model: Model, *, temperature: float = 0.0, seed: int | None = None, **options: Any) -> None:
        super().__init__(model.tokenizer, model.tokenizer.stop_tokens, model.is_chat, **options)
        self._model, self._temperature, self._seed = model, temperature, seed

    def check(self, spec: object) -> tuple[str, ...]:
        """Compile it, before any weights are fetched. The result is its warnings."""
        grammar = self.form(spec, natural_space=not self._is_chat).grammar
        budgeted(grammar, self._options, None)
        return grammar.warnings

    @lazy
    def runner(self) -> Runner:
        return self._model.runner()

    def _encode(self, prompt: Prompt, tools: Tools | None) -> ModelInput:
        if not (ids := self._model.encode(prompt)):
            raise StructoutError("the prompt is empty")
        return ModelInput(ids)

    def _room(self, prompt_length: int) -> int | None:
        return room_for_answer(self.runner.context_length, prompt_length)

    def fit_together(self, questions: Sequence[Question]) -> bool:
        return len(questions) <= self.runner.max_rows and super().fit_together(questions)

    def write(self, questions: Sequence[Question], live: bool = False) -> Generator[None, None, None]:
        seeds = [None if self._seed is None else (self._seed, question.row) for question in questions]
        return self._decode(self.runner, questions, [Sampler(self._temperature, seed) for seed in seeds])
