"""How many tokens a transformers model can take, and which of them stand before its answer."""

from collections.abc import Mapping, Sequence
from typing import Any

from structout.tokenizer.detokenizer import as_list


def setting(model: Any, options: Mapping[str, Any], name: str) -> Any:
    """What `model.generate(**options)` would use: the keyword, or else the value in a generation config."""
    if name in options:
        return options[name]
    given = getattr(options.get("generation_config"), name, None)
    return getattr(model.generation_config, name, None) if given is None else given


def decoder_prompt(model: Any, options: Mapping[str, Any] | None = None) -> list[int]:
    """What the answer of an encoder-decoder model follows. `options` are keywords of `model.generate`."""
    import torch

    options = options or {}
    start = setting(model, options, "decoder_start_token_id")
    opening = as_list(setting(model, options, "bos_token_id") if start is None else start)[:1]
    if options.get("decoder_input_ids") is not None:
        given = torch.as_tensor(options["decoder_input_ids"])
        rows = given.reshape(-1, given.shape[-1]).tolist()
        if any(row != rows[0] for row in rows):
            raise ValueError("decoder_input_ids must be the same for all prompts")
        opening = rows[0] if rows[0][:1] == opening else opening + rows[0]
    forced = setting(model, options, "forced_bos_token_id")
    return [*opening, forced] if forced is not None and len(opening) == 1 else opening


def context_length(model: Any) -> int | None:
    """None if it has no end that we know of."""
    config = model.config.get_text_config()
    length: int | None = getattr(config, "max_position_embeddings", None)
    if not length or length < 0:
        return None
    for kind, trained, factor in _rope_scalings(config):
        if kind == "dynamic":
            return None
        if kind in ("yarn", "linear"):  # The config may still give the length from before the scaling.
            length = max(length, int(trained * factor))
    return length


def has_fixed_positions(model: Any, length: int) -> bool:
    """Whether, in a text so long, a token's encoding does not depend on how many are read with it."""
    scalings = _rope_scalings(model.config.get_text_config())
    return all(length <= trained for kind, trained, _ in scalings if kind in ("dynamic", "longrope"))


def _rope_scalings(config: Any) -> list[tuple[str | None, int, float]]:
    """For each kind of layer: how RoPE is scaled, the length that it was trained for, and the factor."""
    rope = getattr(config, "rope_parameters", None) or getattr(config, "rope_scaling", None) or {}
    name = "original_max_position_embeddings"
    trained = getattr(config, name, None) or getattr(config, "max_position_embeddings", 0)
    return [
        (one.get("rope_type", one.get("type")), one.get(name) or trained, one.get("factor") or 1)
        for one in [one for one in rope.values() if isinstance(one, Mapping)] or [rope]
    ]


def room_for_answer(context: int | None, prompt_length: int, opening: Sequence[int] | None = None) -> int | None:
    """What the prompt leaves of the context. It is less than 1 if the prompt does not fit.

    An encoder-decoder model has the context twice: for its prompt, and for its decoder's opening and the answer.
    """
    if context is None:
        return None
    if opening is None:
        return context - prompt_length
    return context + 1 - prompt_length if prompt_length > context else context - len(opening)
