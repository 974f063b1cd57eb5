"""From a transformers model and a prompt to a Python value."""

import json
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any, TypeAlias, TypeVar, overload

from structout.backends.protocol import BackendChoice
from structout.compiler import compile
from structout.grammar import Grammar
from structout.hosts.answers import IncompleteAnswerError, budget_for
from structout.matcher import Matcher
from structout.options import Reasoning
from structout.specs import JsonSchema, Spec, Tools
from structout.tokenizer import Tokenizer
from structout.tokenizer.detokenizer import as_list

_T = TypeVar("_T")
Prompt: TypeAlias = str | Sequence[Mapping[str, Any]]


@overload
def generate(model: Any, tokenizer: Any, prompt: Prompt, output_type: type[_T], **options: Any) -> _T: ...
@overload
def generate(model: Any, tokenizer: Any, prompt: Prompt, output_type: object, **options: Any) -> Any: ...
def generate(
    model: Any,
    tokenizer: Any,
    prompt: Prompt,
    output_type: object,
    *,
    max_tokens: int | None = None,
    bad_words: Iterable[str] | None = None,
    reasoning: Reasoning | None = None,
    backend: BackendChoice = "auto",
    **generate_options: Any,
) -> Any:
    """Ask a transformers model, and get an instance of `output_type`.

    `prompt` is the user's text or a list of chat messages. `output_type` is a Python type, or else any spec or
    grammar: a JSON Schema gives its JSON value, `Tools` give the parsed reply, and the others give text. The answer
    is brought to an end within `max_tokens`. Further arguments go to `model.generate`.
    """
    if not (hasattr(model, "generate") and hasattr(tokenizer, "chat_template")):
        raise TypeError(
            "pass a model and a tokenizer that transformers has loaded, in that order, "
            f"not a {type(model).__name__} and a {type(tokenizer).__name__}"
        )
    if clash := {"max_length", "max_new_tokens"} & generate_options.keys():
        raise TypeError(f"pass max_tokens in place of {clash.pop()}, so that the answer can be finished in time")
    if generate_options.get("num_return_sequences", 1) != 1:
        raise TypeError("this gives one answer; for several, pass grammar.logits_processor() to model.generate")
    grammar = compile(output_type, tokenizer, backend=backend)
    inputs = encode_prompt(tokenizer, prompt).to(model.device)
    prompt_length = len(decoder_prompt(model)) if model.config.is_encoder_decoder else inputs["input_ids"].shape[1]

    stops = stop_tokens(grammar.tokenizer, generate_options.pop("eos_token_id", model.generation_config.eos_token_id))
    words = bad_words if bad_words is None or isinstance(bad_words, str) else tuple(bad_words)
    options: dict[str, Any] = {"stop_tokens": stops, "bad_words": words, "reasoning": reasoning}
    context = context_length(model)
    budget = budget_for(grammar, max_tokens, context and context - prompt_length, **options)
    processor = grammar.logits_processor(max_tokens=budget.promised, **options)

    processors = [*(generate_options.pop("logits_processor", None) or ()), processor]
    if model.generation_config.pad_token_id is None:
        generate_options.setdefault("pad_token_id", stops[0])
    output = model.generate(
        **inputs, logits_processor=processors, max_new_tokens=budget.limit, eos_token_id=stops, **generate_options
    )
    tokens = getattr(output, "sequences", output)[0, prompt_length:].tolist()
    length = next((at for at, token in enumerate(tokens) if token in stops), len(tokens))
    answer = _checked_answer(grammar.tokenizer, grammar.matcher(**options), tokens[:length])
    return _value(answer, output_type, grammar.spec)


def encode_prompt(tokenizer: Any, prompt: Prompt) -> Any:
    """The model's inputs, by way of the chat template if there is one."""
    if not tokenizer.chat_template:
        if not isinstance(prompt, str):
            raise ValueError("this tokenizer has no chat template, so the prompt must be text")
        return tokenizer(prompt, return_tensors="pt", return_token_type_ids=False)
    messages = [{"role": "user", "content": prompt}] if isinstance(prompt, str) else list(prompt)
    text = tokenizer.apply_chat_template(messages, add_generation_prompt=True, tokenize=False)
    return tokenizer(text, return_tensors="pt", return_token_type_ids=False, add_special_tokens=False)


def decoder_prompt(model: Any) -> list[int]:
    """What the answer of an encoder-decoder model follows."""
    config = model.generation_config
    start = config.bos_token_id if config.decoder_start_token_id is None else config.decoder_start_token_id
    return [start] if config.forced_bos_token_id is None else [start, config.forced_bos_token_id]


def context_length(model: Any) -> int | None:
    length: int | None = getattr(model.config.get_text_config(), "max_position_embeddings", None)
    return length if length and length > 0 else None


def stop_tokens(tokenizer: Tokenizer, eos_token_id: Any) -> list[int]:
    eos = [] if eos_token_id is None else as_list(eos_token_id)
    return sorted(tokenizer.stop_tokens.union(token for token in eos if 0 <= token < tokenizer.vocab_size))


def _checked_answer(tokenizer: Tokenizer, matcher: Matcher, tokens: list[int]) -> str:
    """A later processor can undo the mask, and some modes of `generate` drop all processors."""
    text = tokenizer.decode(tokens)
    if not matcher.accept(tokens):
        raise matcher.error or IncompleteAnswerError("generate chose a token that the grammar forbids", text)
    if not matcher.can_stop:
        raise IncompleteAnswerError(f"the generation was cut off after {len(tokens):,} tokens", text)
    return tokenizer.decode(matcher._sequence.answer())


def _value(text: str, output_type: object, spec: Spec) -> Any:
    if isinstance(spec, Tools):
        return spec.parse(text)
    if not isinstance(spec, JsonSchema):
        return text
    if isinstance(output_type, Grammar | JsonSchema | Mapping | bool | str | bytes | bytearray | Path):
        return json.loads(text)
    from structout.specs.python_types import adapter_for

    return adapter_for(output_type).validate_json(text)
