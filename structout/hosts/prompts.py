"""What a transformers model is given before its answer, and the tokens that end the answer."""

from collections.abc import Mapping, Sequence
from typing import Any, TypeAlias

from structout.tokenizer import Tokenizer
from structout.tokenizer.detokenizer import as_list
from structout.tools.spec import Tools

Prompt: TypeAlias = str | Sequence[Mapping[str, Any]]


def check_pair(model: Any, tokenizer: Any) -> None:
    if not (hasattr(model, "generate") and hasattr(tokenizer, "chat_template")):
        raise TypeError(
            "pass a model and a tokenizer that transformers has loaded, in that order, "
            f"not a {type(model).__name__} and a {type(tokenizer).__name__}"
        )


def template_variables(tokenizer: Any, chat_template_kwargs: Mapping[str, Any] | None) -> dict[str, Any]:
    """The caller's arguments, as `apply_chat_template` takes them."""
    variables = dict(chat_template_kwargs or {})
    if variables and not (tokenizer.chat_template or variables.get("chat_template")):
        raise ValueError("this tokenizer has no chat template, so chat_template_kwargs would have no effect")
    if isinstance(tools := variables.get("tools"), Tools):
        variables["tools"] = tools.definitions
    return variables


def encode_prompt(tokenizer: Any, prompt: Prompt, variables: Mapping[str, Any] | None = None) -> list[int]:
    """The model's input, by way of the chat template if there is one."""
    messages, variables = _messages(prompt), variables or {}
    if tokenizer.chat_template or variables.get("chat_template"):
        arguments = {"add_generation_prompt": not variables.get("continue_final_message"), **variables}
        text = tokenizer.apply_chat_template(messages, **arguments | {"tokenize": False, "return_dict": False})
        ids = tokenizer(text, add_special_tokens=False)["input_ids"]
    elif isinstance(prompt, str):
        ids = tokenizer(prompt)["input_ids"]
    else:
        raise ValueError("this tokenizer has no chat template, so the prompt must be text")
    if not ids:
        raise ValueError("the prompt is empty")
    return list(ids)


def _messages(prompt: Any) -> list[Any]:
    if isinstance(prompt, str):
        return [{"role": "user", "content": prompt}]
    if isinstance(prompt, Mapping | bytes) or not hasattr(prompt, "__iter__"):
        raise TypeError(f"a prompt is a text or a list of chat messages, not a {type(prompt).__name__}")
    if not (messages := list(prompt)):
        raise ValueError("the prompt is empty")
    if any(isinstance(message, str | list | tuple) for message in messages):
        raise TypeError("this is a batch of prompts, where one was expected; hosts.generate_batch answers a batch")
    return messages


def decoder_prompt(model: Any) -> list[int]:
    """What the answer of an encoder-decoder model follows."""
    config = model.generation_config
    start = config.bos_token_id if config.decoder_start_token_id is None else config.decoder_start_token_id
    return [start] if config.forced_bos_token_id is None else [start, config.forced_bos_token_id]


def answer_start(model: Any, prompt_length: int) -> int:
    """How many tokens stand before the answer in the decoder's sequence."""
    return len(decoder_prompt(model)) if model.config.is_encoder_decoder else prompt_length


def context_length(model: Any) -> int | None:
    length: int | None = getattr(model.config.get_text_config(), "max_position_embeddings", None)
    return length if length and length > 0 else None


def room_for_answer(model: Any, prompt_length: int) -> int | None:
    """What the prompt leaves of the model's context. It is less than 1 if the prompt does not fit."""
    if (context := context_length(model)) is None:
        return None
    if model.config.is_encoder_decoder and prompt_length > context:
        return context + 1 - prompt_length
    return context - answer_start(model, prompt_length)


def stop_tokens(tokenizer: Tokenizer, eos_token_id: Any) -> list[int]:
    eos = [] if eos_token_id is None else as_list(eos_token_id)
    return sorted(tokenizer.stop_tokens.union(token for token in eos if 0 <= token < tokenizer.vocab_size))
