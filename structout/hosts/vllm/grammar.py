"""One request's matcher, as vLLM knows it."""

# mypy: allow-subclassing-any

from typing import Any

from vllm.v1.structured_output.backend_types import StructuredOutputGrammar

from structout.matcher import Matcher


class VllmGrammar(StructuredOutputGrammar):
    """A failed matcher offers only stop tokens and then refuses them, so vLLM ends its request with an error."""

    def __init__(self, matcher: Matcher) -> None:
        self.matcher = matcher
        self.is_answering = False
        """Whether it is known that no thought or forced token comes before the matcher's."""
        self.opener: list[int] = []
        """Until the first token: the marker that starts a thought, if the model may also answer without one."""
        self.forced: list[int] = []
        """What is left of a marker that has been begun, or that has to come."""
        self.budget: int | None = None
        """The most tokens that the request may have. None without a budget, and once the matcher enforces it."""
        self.thought_end: list[int] = []
        """The marker with which the budget can end a thought, if it is known."""
        self.is_cut = False

    @property
    def first_markers(self) -> list[int]:
        """The tokens that may come first in the answer's place. MiniMax M3 skips its thought by ending it at once."""
        return self.opener[:1] + (self.thought_end if len(self.thought_end) == 1 else [])

    def accept_tokens(self, request_id: str, tokens: list[int]) -> bool:
        matcher = self.matcher
        if matcher.accept(tokens):
            return True
        # Under `ignore_eos`, tokens follow the stop token. They are not part of the answer.
        taken = matcher.validate(tokens)
        if matcher.accept(tokens[:taken]) and not matcher.finished:
            matcher.rollback(taken)
        return matcher.finished

    def validate_tokens(self, tokens: list[int]) -> list[int]:
        return tokens[: self.matcher.validate(tokens)]

    def rollback(self, num_tokens: int) -> None:
        self.matcher.rollback(num_tokens)

    def fill_bitmask(self, bitmask: Any, batch_index: int) -> None:
        bitmask.numpy()[batch_index] = self.matcher.bitmask()

    def is_terminated(self) -> bool:
        return self.matcher.finished

    def reset(self) -> None:
        self.matcher.rollback(len(self.matcher.tokens))
