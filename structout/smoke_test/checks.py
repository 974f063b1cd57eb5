"""The order of the checks: those of the header, then of the tensors, then of the running model."""

from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass
from importlib import metadata
from typing import Any

from structout.backends import BACKENDS
from structout.errors import StructoutError, TokenizerError
from structout.lazy import lazy
from structout.models.llama_cpp import check_loads
from structout.models.loading import check_memory
from structout.models.sources import GgufModel, has_llama_cpp
from structout.smoke_test import architecture, template, tensors, vocabulary
from structout.smoke_test.inference import Exam, Inference
from structout.smoke_test.reference import Reference
from structout.smoke_test.results import Doubt, Report, Result
from structout.tools.detection import detect_tool_format


@dataclass
class SmokeTest:
    """The options of a call, which hold for all its files."""

    reference: str | None = None
    strict: bool = False
    tokenizer: str | None = None
    generate: bool = True
    gpu_layers: int | None = None
    progress: Callable[[str], AbstractContextManager[object]] = nullcontext

    @lazy
    def original(self) -> Reference | None:
        return None if self.reference is None else Reference(self.reference, self.tokenizer, self.gpu_layers)

    def run(self, source: str) -> Report:
        try:
            model = GgufModel(source, self.tokenizer)
        except StructoutError as error:
            return Report(source, (Result("tokenizer", "failed", str(error)),), self.strict)
        return Report(source, tuple(_Run(self, model).results()), self.strict)


class _Run:
    def __init__(self, test: SmokeTest, model: GgufModel) -> None:
        self._test, self._model = test, model
        self._results: list[Result] = []
        self._exam: Exam
        self._inference: Inference

    def results(self) -> list[Result]:
        model, test = self._model, self._test
        self._check_tokenizer()
        has_files = self._check("files", architecture.check_files, model)
        has_reference = test.reference is not None
        is_whole = has_files and self._check("architecture", architecture.check_architecture, model, has_reference)
        if reference := test.original:
            self._check("reference tokens", reference.check_tokenization, model)
            self._check("reference stops", reference.check_stop_tokens, model)
            self._check("reference template", reference.check_template, model)
            if is_whole:
                self._check("reference config", reference.check_configuration, model)
        if not test.generate:
            self._skip("generation", "--no-generate")
            return self._results
        self._check_masks()
        if is_whole and (has_llama_cpp() or self._check("memory", _check_memory, model)):
            if self._check("tensors", tensors.check_values, model):
                self._check("layout", tensors.check_layout, model)
            self._check_running()
        else:
            if not is_whole and has_llama_cpp():
                self._check("runner", self._ask_llama_cpp)
            self._skip("generation", "it cannot run until the failures above are mended")
        return self._results

    def _check_tokenizer(self) -> None:
        header, tokenizer, is_given = self._model.header, self._model.tokenizer, bool(self._test.tokenizer)
        self._check("tokenizer", vocabulary.check_tokens, header, tokenizer)
        self._check("round trip", vocabulary.check_round_trip, tokenizer)
        if vocabulary.has_merges(header):
            self._check("merges", lambda: vocabulary.check_merges(header, is_replaced=is_given))
        self._check("pre-tokenizer", vocabulary.check_pre_tokenizer, header, tokenizer if is_given else None)
        self._check("stop tokens", vocabulary.check_stop_tokens, header, tokenizer)
        self._check("chat template", template.check_template, self._model)
        self._check("tool format", _tool_format, self._model.source)

    def _check_masks(self) -> None:
        for backend in BACKENDS:
            for kind, sample in vocabulary.SAMPLES.items():
                self._check(f"{backend} {kind}", vocabulary.check_masks, self._model.tokenizer, backend, *sample)

    def _check_running(self) -> None:
        if not self._check("runner", self._load):
            self._skip("generation", "the model is not loaded")
            return
        inference = self._inference
        if self._check("generation", inference.check_generation):
            self._check("allowed probability", inference.check_allowed_probability)
        is_sane = self._check("weights", inference.check_prediction)
        self._check("recall", inference.check_recall)
        if not is_sane:
            return  # A model that predicts nothing would only repeat that failure, at length.
        if self._model.is_chat:
            self._check("chat", inference.check_chat)
        if self._test.original:
            predictions = inference.predictions
            del self._inference, inference  # The two models need not fit in memory together.
            self._check("reference logits", self._test.original.check_predictions, self._model, self._exam, predictions)

    def _ask_llama_cpp(self) -> str:
        from llama_cpp import __version__

        check_loads(self._model.path())
        return f"llama.cpp, through llama-cpp-python {__version__}"

    def _load(self) -> str:
        """The result names what runs the model."""
        model = self._model
        if has_llama_cpp():
            name = self._ask_llama_cpp()
        else:
            name = f"transformers {metadata.version('transformers')}, with unpacked weights"
        try:
            self._exam = Exam.of(model)
        except TokenizerError as error:
            raise StructoutError("no prompt can be encoded; give the model's own tokenizer with --tokenizer") from error
        self._inference = Inference(model, model.runner(self._test.gpu_layers), self._exam)
        return name

    def _check(self, name: str, check: Callable[..., str], *arguments: Any) -> bool:
        """Run a check and note its result. This says whether those that depend on it can run."""
        try:
            with self._test.progress(f"Checking {name}"):
                result = Result(name, "ok", check(*arguments))
        except Doubt as doubt:
            result = Result(name, "warning", str(doubt))
        except StructoutError as error:
            result = Result(name, "failed", str(error))
        except Exception as error:  # A broken file can trip any library, and the other files still need their reports.
            result = Result(name, "failed", f"the check could not run: {type(error).__name__}: {error}")
        self._results.append(result)
        return result.status != "failed"

    def _skip(self, name: str, reason: str) -> None:
        self._results.append(Result(name, "skipped", reason))


def _check_memory(model: GgufModel) -> str:
    return f"the unpacked weights take {check_memory(model.tensor_list) / 1e9:.1f} GB"


def _tool_format(source: str) -> str:
    """A file is no worse for having none."""
    try:
        return detect_tool_format(source)
    except StructoutError as error:
        return f"none: {error}"
