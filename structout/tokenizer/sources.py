"""From whatever the caller has to a `Tokenizer`."""

import json
import os
from functools import cache
from pathlib import Path
from typing import Any

from structout.tokenizer.core import Tokenizer, canonical
from structout.tokenizer.pipeline import from_pipeline
from structout.tokenizer.ranks import from_tekken, from_tiktoken
from structout.tokenizer.sentencepiece import from_sentencepiece
from structout.tokenizer.stops import configured_stops, token_name, well_known_stops


def load_tokenizer(source: Any) -> Tokenizer:
    if isinstance(source, Tokenizer):
        return source
    if isinstance(source, str | os.PathLike):
        return _load_named(os.fspath(source))
    if hasattr(source, "_mergeable_ranks"):
        return _finish(from_tiktoken(source), {}, {}, {})
    config = {"eos_token": getattr(source, "eos_token", None)}
    return _finish(
        from_pipeline(json.loads(getattr(source, "backend_tokenizer", source).to_str()), config), config, {}, {}
    )


@cache
def _load_named(name: str) -> Tokenizer:
    def read(file: str) -> Any:
        from huggingface_hub import hf_hub_download

        try:
            return json.loads(
                Path(Path(name, file) if Path(name).is_dir() else hf_hub_download(name, file)).read_bytes()
            )
        except OSError:
            return {}

    if Path(name).is_file():
        data = Path(name).read_bytes()
        if not name.endswith(".json"):
            return _finish(from_sentencepiece(data), {}, {}, {})
        document = json.loads(data)
        return _finish(from_pipeline(document, {}) if "model" in document else from_tekken(document), {}, {}, {})
    config = read("tokenizer_config.json")
    return _finish(
        from_pipeline(read("tokenizer.json"), config), config, read("generation_config.json"), read("config.json")
    )


def _finish(tokenizer: Tokenizer, config: Any, generation: Any, model: Any) -> Tokenizer:
    stops = configured_stops(tokenizer.pieces, token_name(config.get("eos_token")), generation, model)
    return canonical(tokenizer._with_stop_tokens(stops or well_known_stops(tokenizer.pieces, tokenizer.special_tokens)))
