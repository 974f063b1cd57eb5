"""Other libraries' tokenizers. Each is only read: what we keep is a copy, so its owner may go on changing it."""

import json
import os
from collections.abc import Hashable
from contextlib import suppress
from pathlib import Path
from typing import Any

from structout.errors import TokenizerError
from structout.tokenizer.configs import Configs, Json
from structout.tokenizer.core import Tokenizer
from structout.tokenizer.files import from_files, read_json
from structout.tokenizer.hub import HubOptions, Repository, split_hub_name
from structout.tokenizer.locate import MODEL_CONFIGS, Folder
from structout.tokenizer.pipeline import from_pipeline
from structout.tokenizer.ranks import from_tiktoken
from structout.tokenizer.sentencepiece import from_sentencepiece


def unwrap(source: Any) -> Any:
    """The tokenizer within a multimodal processor, or within the wrappers of mistral-common."""
    for name in "tokenizer", "instruct_tokenizer", "tokenizer":
        if not (_pipeline(source) or _encoding(source)):
            source = getattr(source, "__dict__", {}).get(name, source)
    return source


def state_of(source: Any) -> Hashable:
    """What its owner may have changed that matters to us. It costs little next to reading the vocabulary."""
    state: list[Any] = [getattr(source, "eos_token", None)]
    if pipeline := _pipeline(source):
        stages = pipeline.normalizer, pipeline.pre_tokenizer, pipeline.decoder
        try:
            state += [None if stage is None else stage.__getstate__() for stage in stages]
        except Exception as error:  # tokenizers raises nothing narrower
            raise TokenizerError(f"it has a step written in Python, which cannot be copied: {error}") from None
        state.append(pipeline.get_vocab_size(with_added_tokens=False))
        state += sorted(pipeline.get_added_tokens_decoder().items())
    else:
        state += getattr(source, "added_tokens_decoder", {}).items()
    return repr(state)


def from_object(source: Any) -> Tokenizer:
    if type(source).__module__.startswith("mistral_common."):  # Its own encoding numbers the tokens differently.
        return from_files(Path(source.file_path), {})
    configs = _configs(source)
    if pipeline := _pipeline(source):
        return configs.with_stops(from_pipeline(json.loads(pipeline.to_str()), configs))
    if encoding := _encoding(source):
        return configs.with_stops(from_tiktoken(encoding, _added_names(source)))
    if hasattr(source, "serialized_model_proto"):
        return configs.with_stops(from_sentencepiece(source.serialized_model_proto(), configs))
    if hasattr(source, "sp_model"):
        return configs.with_stops(_from_python_wrapper(source, configs))
    if hasattr(source, "init_xgrammar") and (info := source.init_xgrammar()[0]) is not None:
        return configs.with_stops(_from_xgrammar(info, source))
    raise TokenizerError(
        "structout cannot read this kind of object; give a hub id, a path, or a tokenizer from transformers "
        "(backed by tokenizers or sentencepiece), tokenizers, tiktoken, sentencepiece or mistral-common"
    )


def _pipeline(source: Any) -> Any:
    for candidate in source, getattr(source, "_tokenizer", None):
        if hasattr(candidate, "to_str") and hasattr(candidate, "get_added_tokens_decoder"):
            return candidate
    return None


def _encoding(source: Any) -> Any:
    """Each model's own class keeps its tiktoken encoding under another name: Kimi's is `model`, Qwen's `tokenizer`."""
    members = getattr(source, "__dict__", {}).values()
    return next((one for one in (source, *members) if "_mergeable_ranks" in getattr(one, "__dict__", {})), None)


def _added_names(source: Any) -> dict[int, str]:
    return {token: str(entry) for token, entry in getattr(source, "added_tokens_decoder", {}).items()}


def _from_xgrammar(info: Any, source: Any) -> Tokenizer:
    """A tokenizer that is written in Python, as PLaMo's is, may describe its vocabulary for the servers' xgrammar."""
    names = {token: name.encode() for token, name in _added_names(source).items()}
    special = {*info.special_token_ids, *getattr(source, "all_special_ids", ())}
    pieces = [names.get(token, piece) if token in special else piece for token, piece in enumerate(info.decoded_vocab)]
    return Tokenizer(pieces, special_tokens=[token for token in special if token < len(pieces) and pieces[token]])


def _from_python_wrapper(source: Any, configs: Configs) -> Tokenizer:
    model = source.sp_model
    added = getattr(source, "added_tokens_decoder", {})
    ids = [token for token in range(model.get_piece_size()) if token not in added]
    if hasattr(source, "convert_ids_to_tokens") and source.convert_ids_to_tokens(ids) != model.id_to_piece(ids):
        raise TokenizerError("it renumbers its SentencePiece model in Python code; use its fast version")
    listed = {token: {"content": entry.content, "special": entry.special} for token, entry in added.items()}
    return from_sentencepiece(
        model.serialized_model_proto(), Configs(configs.tokenizer | {"added_tokens_decoder": listed})
    )


def _configs(source: Any) -> Configs:
    end = getattr(source, "eos_token", None)
    files: dict[str, Json] = {"tokenizer_config.json": {"eos_token": None if end is None else str(end)}}
    if end is None and type(token := getattr(source, "eos_token_id", None)) is int:
        files["config.json"] = {"eos_token_id": token}
    return Configs.of(files | _model_configs(str(getattr(source, "name_or_path", ""))))


def _model_configs(name: str) -> dict[str, Json]:
    """The configs of the model that a transformers tokenizer came from, if they are on this machine."""
    with suppress(TokenizerError, OSError):  # the tokenizer is usable without them
        if os.path.isdir(name) or split_hub_name(name) == (name, "", None):
            place = Folder(Path(name)) if os.path.isdir(name) else Repository(name, HubOptions(local_files_only=True))
            return {file: read_json(place.fetch(file)) for file in MODEL_CONFIGS if place.has(file)}
    return {}
