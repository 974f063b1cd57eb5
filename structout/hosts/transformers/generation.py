"""Generation with a transformers model: in our own decoding loop where that can serve, or else in `model.generate`."""

from collections.abc import Generator, Mapping, Sequence
from numbers import Integral
from typing import Any

from structout.errors import TokenizerError
from structout.hosts.generation import OPTIONS, SCHEMA_OPTIONS, Generation
from structout.hosts.prompts import ModelInput, Prompt, PromptFormat
from structout.hosts.questions import Question
from structout.hosts.transformers import fallback
from structout.hosts.transformers.context import (
    context_length,
    decoder_prompt,
    has_fixed_positions,
    room_for_answer,
    setting,
)
from structout.hosts.transformers.forward import runs_outside_generate
from structout.hosts.transformers.runner import TransformersRunner
from structout.hosts.transformers.sampling import TransformersSampler
from structout.intake.stand_ins import Spec
from structout.lazy import lazy
from structout.processors.rows import check_width
from structout.tokenizer import Tokenizer, load_tokenizer
from structout.tokenizer.detokenizer import as_list
from structout.tools.spec import Tools

_LOOP_KEYWORDS = frozenset(
    """
    bad_words_ids begin_suppress_tokens decoder_input_ids decoder_start_token_id do_sample epsilon_cutoff eta_cutoff
    forced_bos_token_id generation_config logits_processor min_length min_new_tokens min_p no_repeat_ngram_size
    num_beams num_return_sequences pad_token_id repetition_penalty sequence_bias suppress_tokens temperature top_k top_p
    typical_p
    """.split()  # noqa: SIM905
)
"""The keywords of `model.generate` that the loop follows."""
_NOT_IN_THE_LOOP = (
    *("assistant_early_exit", "dola_layers", "guidance_scale", "max_time", "penalty_alpha", "prefill_chunk_size"),
    *("prompt_lookup_num_tokens", "stop_strings", "token_healing", "watermarking_config"),
)
"""Settings that may also come from a generation config."""


def check_pair(model: Any, tokenizer: Any) -> None:
    if not (hasattr(model, "generate") and hasattr(tokenizer, "chat_template")):
        raise TypeError(
            "pass a model and a tokenizer that transformers has loaded, in that order, "
            f"not a {type(model).__name__} and a {type(tokenizer).__name__}"
        )


def stop_tokens(tokenizer: Tokenizer, eos_token_id: Any) -> list[int]:
    eos = [] if eos_token_id is None else as_list(eos_token_id)
    if not (stops := tokenizer.stop_tokens.union(token for token in eos if 0 <= token < tokenizer.vocab_size)):
        raise TokenizerError("neither the model nor the tokenizer has a stop token, so no answer could end")
    return sorted(stops)


class TransformersGeneration(Generation):
    def __init__(
        self,
        model: Any,
        tokenizer: Any,
        *,
        chat_template_kwargs: Mapping[str, Any] | None = None,
        seed: int | None = None,
        **options: Any,
    ) -> None:
        """The `options` that are not those of `Generation` are for `model.generate`."""
        check_pair(model, tokenizer)
        ours = {name: options.pop(name) for name in (*OPTIONS, *SCHEMA_OPTIONS) if name in options}
        if clash := {"max_length", "max_new_tokens"} & options.keys():
            raise TypeError(f"pass max_tokens in place of {clash.pop()}, so that the answer can be finished in time")
        if options.get("num_return_sequences", 1) != 1:
            raise TypeError("this gives one answer; for several, pass grammar.logits_processor() to model.generate")
        if setting(model, options, "cache_implementation") == "paged":
            raise ValueError("with a paged cache transformers drops all logits processors, so no grammar would hold")
        if seed is not None and (isinstance(seed, bool) or not isinstance(seed, Integral) or int(seed) < 0):
            raise ValueError(f"seed must be a whole number, 0 or more, not {seed!r}")
        self._model, self._seed = model, None if seed is None else int(seed)
        self._format = PromptFormat(tokenizer, chat_template_kwargs)
        vocabulary = load_tokenizer(self._format.tokenizer)
        stops = stop_tokens(vocabulary, setting(model, options, "eos_token_id"))
        super().__init__(vocabulary, stops, self._format.is_chat, **ours)
        self._keywords = {name: value for name, value in options.items() if name != "eos_token_id"}
        self._opening = decoder_prompt(model, options) if model.config.is_encoder_decoder else None
        self._call = fallback.GenerateCall(model, self._format.tokenizer, stops, self._opening, self._keywords)

    def _configured(self, spec: Spec, is_compiled: bool) -> Spec:
        if isinstance(spec, Tools) and not (spec.has_format or is_compiled) and self._format.tool_format:
            spec = spec.with_format(self._format.tool_format)
        return super()._configured(spec, is_compiled)

    def _encode(self, prompt: Prompt, tools: Tools | None) -> ModelInput:
        return self._format.encode(prompt, tools)

    def _room(self, prompt_length: int) -> int | None:
        return room_for_answer(context_length(self._model), prompt_length, self._opening)

    def fit_together(self, questions: Sequence[Question]) -> bool:
        """Each model has its own way to pad the tensors of images."""
        return not any(question.prompt.media for question in questions) and super().fit_together(questions)

    def write(self, questions: Sequence[Question], live: bool = False) -> Generator[None, None, None]:
        import torch

        if not self._loop_serves(questions):
            return self._call.write(questions, self.details, self._seed, live)
        check_width(self._vocabulary, self._runner.width)
        seed = self._seed
        if seed is None and setting(self._model, self._keywords, "do_sample"):
            seed = int(torch.randint(2**62, ()))  # so that `torch.manual_seed` holds, as it does in transformers
        return self._decode(self._runner, questions, [self._sampler(question, seed or 0) for question in questions])

    @lazy
    def _runner(self) -> TransformersRunner:
        return TransformersRunner(self._model, self._opening)

    def _loop_serves(self, questions: Sequence[Question]) -> bool:
        model, keywords = self._model, self._keywords
        if (
            not keywords.keys() <= _LOOP_KEYWORDS
            or any(setting(model, keywords, name) for name in _NOT_IN_THE_LOOP)
            or (setting(model, keywords, "num_beams") or 1) > 1
            or setting(model, keywords, "cache_implementation") not in (None, "dynamic", "hybrid")
        ):
            return False
        if len(questions) > 1 and keywords.get("logits_processor"):  # It may expect all rows at once, and in step.
            return False
        longest = max(len(question.prompt.ids) + question.limit for question in questions)
        if questions[0].prompt.media or not (runs_outside_generate(model) and has_fixed_positions(model, longest)):
            return False
        return len(questions) <= self._runner.max_rows

    def _sampler(self, question: Question, seed: int) -> TransformersSampler:
        """`generate` builds the logits processors for its keywords, and hands them to a custom decoding method."""

        def mask(ids: Any, scores: Any) -> Any:
            """Stands where the grammar's mask belongs."""

        def method(model: Any, input_ids: Any, logits_processor: list[Any], generation_config: Any, **_: Any) -> Any:
            at = logits_processor.index(mask)
            temperature = (generation_config.temperature or 1.0) if generation_config.do_sample else 0.0
            before, after = logits_processor[:at], logits_processor[at + 1 :]
            return TransformersSampler(input_ids, before, after, temperature, (seed, question.row))

        # Given these, `generate` does not run the encoder. The runner will.
        encoded: dict[str, Any] = {} if self._opening is None else {"encoder_outputs": {}}
        sampler: TransformersSampler = self._call.generate([question], mask, custom_generate=method, **encoded)
        return sampler
