"""The checks that compare a file with the model that it was made from."""

import gc
from collections.abc import Iterator, Mapping
from os.path import commonprefix
from typing import Any

import numpy as np
from jinja2 import TemplateError

from structout.errors import StructoutError
from structout.hosts.loop.runner import Logits
from structout.lazy import lazy
from structout.models.gguf import GgufModel
from structout.models.sources import Model, open_model
from structout.smoke_test.architecture import DEFAULT_ROPE_BASE, EPSILON, RMS_EPSILON
from structout.smoke_test.inference import Exam
from structout.smoke_test.limits import explained_divergence, quantization_noise
from structout.smoke_test.results import Doubt, refuse
from structout.smoke_test.template import CHAT
from structout.smoke_test.vocabulary import difference_in_cuts, listed
from structout.tokenizer.chat_templates import chat_template_of, render_chat
from structout.tokenizer.configs import Configs
from structout.tokenizer.files import read_configs
from structout.tokenizer.gguf import check_same_texts, from_gguf
from structout.tokenizer.locate import locate

_CONFIG_NAMES = {
    "block_count": ("num_hidden_layers", "n_layer"),
    "embedding_length": ("hidden_size", "n_embd"),
    "context_length": ("max_position_embeddings", "n_positions"),
    "attention.head_count": ("num_attention_heads", "n_head"),
    "attention.head_count_kv": ("num_key_value_heads",),
    "expert_used_count": ("num_experts_per_tok",),
    "rope.freq_base": ("rope_theta",),
    RMS_EPSILON: ("rms_norm_eps",),
    EPSILON: ("layer_norm_epsilon", "layer_norm_eps"),
}
"""What config.json calls each key."""
_DEFAULTS = {"rope.freq_base": DEFAULT_ROPE_BASE, "rope.scaling.factor": 1, "rope_freqs": False}
_CUTTING_KEYS = ("tokens", "model", "pre", "merges", "scores", "token_type", "add_space_prefix")
_SYSTEM = {"role": "system", "content": "Answer briefly."}


class Reference:
    """It is read, and run, only once for all the files of a call."""

    def __init__(self, source: str, tokenizer: str | None, gpu_layers: int | None) -> None:
        self._source, self._tokenizer, self._gpu_layers = source, tokenizer, gpu_layers
        self._predictions: dict[Exam, Logits] = {}

    @lazy
    def _model(self) -> Model:
        return open_model(self._source, self._tokenizer)

    @lazy
    def _configs(self) -> Configs:
        return read_configs(locate(self._source).companions())

    def check_tokenization(self, model: GgufModel) -> str:
        theirs = self._model
        if isinstance(theirs, GgufModel) and _cutting_rules(model) == _cutting_rules(theirs):
            return "the same vocabulary and rules"
        own = from_gguf(model.header) if model.given_tokenizer else model.tokenizer
        check_same_texts(own, theirs.tokenizer, model.location.name)
        if difference := difference_in_cuts(own, theirs.tokenizer, "the reference"):
            raise StructoutError(f"the pre-tokenizer or the merges differ: {difference}")
        return "the same vocabulary, and text is cut into the same tokens"

    def check_stop_tokens(self, model: GgufModel) -> str:
        tokenizer, ours = self._model.tokenizer, model.llama_cpp_stops
        theirs = self._model.llama_cpp_stops if isinstance(self._model, GgufModel) else tokenizer.stop_tokens
        missing = {token: tokenizer.decode([token]) for token in theirs - ours}
        reason = f"llama.cpp would not stop at the reference's {listed(tokenizer, missing)}"
        if missing and (isinstance(self._model, GgufModel) or self._markers().get("eos_token") in missing.values()):
            raise StructoutError(reason)
        # A generation config may list more, which the converter leaves out. Phi-3's lists the start of an answer.
        prompt = model.render(CHAT[:1]).rstrip() if missing and model.is_chat else ""
        if not all(map(prompt.endswith, missing.values())):
            raise Doubt(reason)
        return f"llama.cpp stops at the reference's {listed(tokenizer, theirs & ours)}"

    def check_template(self, model: GgufModel) -> str:
        source = self._model.header if isinstance(self._model, GgufModel) else self._source
        if not (template := chat_template_of(source, "default")):
            if model.is_chat:
                raise Doubt("the file has a chat template, and the reference has none")
            return "neither has one"
        if not model.is_chat:
            raise StructoutError("the reference has a chat template, and the file has none")
        variables = model.markers | self._markers() | {"add_generation_prompt": True}

        def difference(chat: list[dict[str, str]]) -> str | None:
            if (ours := model.render(chat)) == (theirs := render_chat(template, chat, **variables)):
                return None
            at = max(0, len(commonprefix([ours, theirs])) - 20)  # noqa: RUF071 - These are texts, not paths.
            return f"the file writes {ours[at : at + 80]!r} where the reference writes {theirs[at : at + 80]!r}"

        found = difference(CHAT[:1]) or difference(CHAT)
        try:
            with_system = difference([_SYSTEM, *CHAT])
        except (TemplateError, StructoutError):  # Some templates refuse a system message.
            with_system = found
        if with_system:
            raise StructoutError(found or with_system)
        if found:
            raise Doubt(f"the default system message differs: {found}")
        return "both write a chat alike"

    def _markers(self) -> dict[str, str]:
        if isinstance(self._model, GgufModel):
            return self._model.markers
        return {key: name for key in ("bos_token", "eos_token") if (name := self._configs.token_name(key))}

    def check_configuration(self, model: GgufModel) -> str:
        ours = _settings(model)
        theirs = _settings(self._model) if isinstance(self._model, GgufModel) else _configured(self._configs)
        if "attention.kv_lora_rank" in ours:  # The converter stores such attention as one head.
            theirs.pop("attention.head_count_kv", None)
        differences = dict(_differences(ours, theirs))
        context = differences.pop("context_length", None)
        refuse(differences.values())
        if context and ours["rope.scaling.factor"] == 1:  # Publishers do change it on purpose.
            raise Doubt(context)
        return f"{len(ours.keys() & theirs.keys())} settings agree"

    def _predict(self, exam: Exam) -> Logits:
        if exam not in self._predictions:
            gc.collect()  # The file's own weights leave the memory first.
            self._predictions = {exam: exam.predictions(self._model.runner(self._gpu_layers))}
        return self._predictions[exam]

    def check_predictions(self, model: GgufModel, exam: Exam, ours: Logits) -> str:
        files = [side.tensor_list for side in (model, self._model) if isinstance(side, GgufModel)]
        limit = explained_divergence(quantization_noise(*files))
        found = divergence(self._predict(exam), ours)
        detail = f"KL divergence {found:.4f}, where the quantization explains up to {limit:.4f}"
        if found > limit:
            raise StructoutError(f"the file predicts otherwise than the reference: {detail}")
        return detail


def divergence(expected: Logits, found: Logits) -> float:
    """The mean KL divergence between rows of log-probabilities. Either may be padded beyond the vocabulary."""
    width = min(expected.shape[1], found.shape[1])
    rows = zip(expected[:, :width], found[:, :width], strict=True)
    return float(np.mean([np.exp(p) @ (p - q) for p, q in rows]))


def _cutting_rules(model: GgufModel) -> list[object]:
    return [model.header.metadata.get(f"tokenizer.ggml.{key}") for key in _CUTTING_KEYS]


def _settings(model: GgufModel) -> dict[str, Any]:
    settings = _DEFAULTS | model.settings
    settings["block_count"] = settings.get("block_count", 0) - settings.get("nextn_predict_layers", 0)
    settings["rope_freqs"] = any(tensor.name == "rope_freqs.weight" for tensor in model.tensor_list)
    settings["architecture"] = model.header.architecture
    return settings | {"add_bos_token": model.header.get("tokenizer.ggml.add_bos_token", bool)}


def _configured(configs: Configs) -> dict[str, Any]:
    """The settings in a model's config.json, by the names that GGUF has for them."""
    if not (config := configs.model | (configs.model.get("text_config") or {})):
        raise StructoutError("the reference has no config.json; name the model's repository or its folder")
    rope = config.get("rope_parameters") or config.get("rope_scaling") or {}
    config = rope | config
    settings = {key: config[name] for key, names in _CONFIG_NAMES.items() for name in names if name in config}
    match rope.get("rope_type", rope.get("type")) if rope else "default":
        case "default":
            settings["rope.scaling.factor"] = 1
        case "linear" | "yarn":
            settings["rope.scaling.factor"] = rope.get("factor")
        case "llama3":
            settings["rope_freqs"] = True
    return settings | {"add_bos_token": configs.tokenizer.get("add_bos_token")}


def _differences(ours: Mapping[str, Any], theirs: Mapping[str, Any]) -> Iterator[tuple[str, str]]:
    """A setting counts if both give it in the same form. GGUF keeps fractions in float32."""
    for key, own in ours.items():
        other = theirs.get(key)
        if isinstance(own, float) and isinstance(other, int | float):
            own, other = f"{own:.6g}", f"{other:.6g}"
        are_alike = type(own) is type(other) or {type(own), type(other)} == {int, float}
        if are_alike and own != other:
            yield key, f"{key} is {own} in the file and {other} in the reference"
