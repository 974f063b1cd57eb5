"""The markers of a thought, and whether a request starts inside one.

vLLM only says that reasoning has not ended. That is so for Qwen3, whose first word is thought, but also for Gemma 4 and
Mistral, whose first word is the answer unless it is the marker that starts a thought.
"""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

from vllm.entrypoints.openai.chat_completion.protocol import ChatCompletionRequest

from structout.options import Reasoning
from structout.tokenizer import Tokenizer

_PROBE = "yes"
_PROMPT_TAIL = 16


class _Markers(NamedTuple):
    start: str
    end: str
    answer: str
    """What stands between a thought and an answer. A call has markers of its own."""


_MUSE = _Markers(" to=self<|message|>", "<|eom|><|start|>assistant", " to=user<|message|>")
UNTOLD = {
    "hunyuan_a13b": _Markers("<think>\n", "\n</think>\n", "<answer>\n"),
    "inkling": _Markers("<|content_thinking|>", "<|end_message|>", "<|message_model|><|content_text|>"),
    **dict.fromkeys(("muse", "muse_glimmer", "musespark"), _MUSE),
}
"""Reasoning parsers that do not tell where an answer or a call starts. Under them, the matcher follows the thought."""


def own_reasoning(parser: str, prompt: Sequence[int], tokenizer: Tokenizer, *, for_calls: bool) -> Reasoning | None:
    """None if the prompt ends with an empty thought, which turns thinking off."""
    (start, end, answer), tail = UNTOLD[parser], _tail(prompt, tokenizer)
    if tail.endswith(start + end):
        return None
    return Reasoning(start, end if for_calls else end + answer, opened=tail.endswith(start))


def marker_tokens(marker: str, tokenizer: Tokenizer) -> list[int]:
    """The name of a special token becomes that token, and no space is put before a marker that is text."""
    if (token := tokenizer.special_token(marker)) is not None:
        return [token]
    tokens = tokenizer.encode(marker)
    return tokenizer.encode_fragment(marker) if tokenizer.special_tokens.isdisjoint(tokens) else tokens


def may_skip_thought(new_parser: Callable[[], Any], prompt: Sequence[int], opener: str, tokenizer: Tokenizer) -> bool:
    """Whether the server's parser would give the client, as content, an output that has no marker in it."""
    if opener in _tail(prompt, tokenizer):
        return False
    try:
        whole = new_parser()
        whole.set_prompt_token_ids(prompt)
        if whole.extract_reasoning(_PROBE, ChatCompletionRequest(messages=[]))[1] != _PROBE:
            return False
        streamed, tokens = new_parser(), tokenizer.encode_fragment(_PROBE)
        streamed.adjust_initial_state_from_prompt(prompt)
        delta = streamed.extract_reasoning_streaming("", _PROBE, _PROBE, [], tokens, tokens)
    except Exception:  # Some parsers, such as Cohere's, can only say where reasoning ends.
        return False
    return delta is not None and bool(delta.content)


def _tail(prompt: Sequence[int], tokenizer: Tokenizer) -> str:
    return tokenizer.decode([token for token in prompt[-_PROMPT_TAIL:] if token < tokenizer.vocab_size])
