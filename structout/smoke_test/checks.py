"""The order of the checks: those of the header, then of the tensors, then of the running model."""

from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass
from importlib import metadata
from itertools import product
from typing import Any

from structout.backends import BACKENDS
from structout.errors import StructoutError
from structout.lazy import lazy
from structout.models.gguf import GgufModel, has_llama_cpp
from structout.models.llama_cpp import check_loads
from structout.models.loading import check_memory
from structout.smoke_test import architecture, layout, template, tensors, vocabulary
from structout.smoke_test.inference import Inference
from structout.smoke_test.reference import Reference
from structout.smoke_test.results import Doubt, Report, Result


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
        self._inference: Inference

    def results(self) -> list[Result]:
        model, check = self._model, self._check
        is_whole = self._check_header()
        if not self._test.generate:
            return self._skip_generation("--no-generate")
        for backend, (kind, sample) in product(BACKENDS, vocabulary.SAMPLES.items()):
            check(f"{backend} {kind}", vocabulary.check_masks, model, backend, *sample)
        if not is_whole and has_llama_cpp():
            check("runner", _runner_name, model)  # For llama.cpp's own reason.
        if not (is_whole and (has_llama_cpp() or check("memory", _check_memory, model))):
            return self._skip_generation("it cannot run until the failures above are mended")
        if check("tensors", tensors.check_values, model):
            check("layout", layout.check_layout, model)
        if not check("runner", self._load):
            return self._skip_generation("the model is not loaded")
        self._check_running()
        return self._results

    def _check_header(self) -> bool:
        """Whether the files hold a whole model."""
        model, reference, check = self._model, self._test.original, self._check
        check("tokenizer", vocabulary.check_tokens, model)
        check("round trip", vocabulary.check_round_trip, model)
        if vocabulary.has_merges(model):
            check("merges", vocabulary.check_merges, model)
        check("pre-tokenizer", vocabulary.check_pre_tokenizer, model)
        check("stop tokens", vocabulary.check_stop_tokens, model)
        check("chat template", template.check_template, model)
        check("tool format", template.check_tool_format, model)
        is_whole = check("files", architecture.check_files, model)
        is_whole = is_whole and check("architecture", architecture.check_architecture, model, reference is not None)
        if reference:
            check("reference tokens", reference.check_tokenization, model)
            check("reference stops", reference.check_stop_tokens, model)
            check("reference template", reference.check_template, model)
            if is_whole:
                check("reference config", reference.check_configuration, model)
        return is_whole

    def _check_running(self) -> None:
        inference, reference, check = self._inference, self._test.original, self._check
        if check("generation", inference.check_generation):
            check("allowed probability", inference.check_allowed_probability)
        is_sane = check("weights", inference.check_prediction)
        check("recall", inference.check_recall)
        if not is_sane:
            return  # A model that predicts nothing would only repeat that failure, at length.
        if self._model.is_chat:
            check("chat", inference.check_chat)
        if reference:
            exam, predictions = inference.exam, inference.predictions
            del self._inference, inference  # The two models need not fit in memory together.
            check("reference logits", reference.check_predictions, self._model, exam, predictions)

    def _load(self) -> str:
        name = _runner_name(self._model)
        self._inference = Inference(self._model, self._model.runner(self._test.gpu_layers))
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

    def _skip_generation(self, reason: str) -> list[Result]:
        return [*self._results, Result("generation", "skipped", reason)]


def _check_memory(model: GgufModel) -> str:
    return f"the unpacked weights take {check_memory(model.tensor_list) / 1e9:.1f} GB"


def _runner_name(model: GgufModel) -> str:
    """It is an error if that is llama.cpp, and it cannot load the model."""
    if not has_llama_cpp():
        return f"transformers {metadata.version('transformers')}, with unpacked weights"
    from llama_cpp import __version__

    check_loads(model.paths()[0])
    return f"llama.cpp, through llama-cpp-python {__version__}"
