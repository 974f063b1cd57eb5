"""The checks that read or run the weights."""

import re
import shutil
import subprocess
from importlib.util import find_spec
from itertools import chain

import gguf
import numpy as np
import pytest

import structout
from structout.errors import StructoutError
from structout.hosts.loop.runner import Read
from structout.models.gguf import GgufModel
from structout.models.llama_cpp import LlamaCppRunner, check_loads
from structout.smoke_test.inference import Inference
from structout.smoke_test.layout import check_layout, likenesses
from structout.smoke_test.limits import explained_divergence, quantization_noise
from structout.smoke_test.results import Doubt
from structout.smoke_test.tensors import check_values
from structout.tokenizer.gguf_header import TensorInfo
from tests.support.broken_gguf import detail, edited, overwritten, problems, unpermuted
from tests.support.gguf import either_runner, gpt2_gguf, quantized, random_gguf, smollm_gguf  # noqa: F401
from tests.support.tokenizers import SMOLLM

needs_quantize = pytest.mark.skipif(not shutil.which("llama-quantize"), reason="llama-quantize is not on PATH")
needs_llama_cpp = pytest.mark.skipif(not find_spec("llama_cpp"), reason="llama-cpp-python is not installed")


def model_at(path):
    return GgufModel(str(path))


@pytest.fixture
def path(tmp_path):
    """Copies are large, and pytest would keep them."""
    yield tmp_path / "model.gguf"
    shutil.rmtree(tmp_path)


@pytest.mark.parametrize("kind", ["F16", *(pytest.param(kind, marks=needs_quantize) for kind in ("Q8_0", "Q2_K"))])
def test_damage_in_the_tensors(path, kind):
    sound = smollm_gguf() if kind == "F16" else quantized(smollm_gguf(), kind)
    assert check_values(model_at(sound)) == "no NaN, and no stretch of zeros"
    assert check_layout(model_at(sound)) == "no matrix is transposed, scrambled or out of place"
    with pytest.raises(StructoutError, match="zeros"):
        check_values(model_at(overwritten(sound, path, 0.7, bytes(1 << 18))))
    with pytest.raises(StructoutError, match="NaN"):
        check_values(model_at(overwritten(sound, path, 0.7, np.random.default_rng(0).bytes(1 << 16))))


@needs_quantize
@pytest.mark.parametrize(
    "kind", ["Q4_0", "Q4_1", "Q5_1", "Q2_K", "Q3_K_S", "Q4_K_S", "Q5_K_S", "Q6_K", "IQ4_XS", "BF16"]
)
def test_zeros_and_nan_are_found_in_each_type(tmp_path, kind):
    def quantize(source):
        subprocess.run(
            ["llama-quantize", "--pure", source, tmp_path / "q.gguf", kind, "1"], capture_output=True, check=True
        )
        return model_at(tmp_path / "q.gguf")

    sound, name = random_gguf(tmp_path / "sound.gguf", 0.02, width=256), "blk.0.ffn_up.weight"
    with pytest.raises(StructoutError, match=f"{name} is all zeros"):
        check_values(quantize(edited(sound, tmp_path / "zeroed.gguf", tensors={name: np.zeros_like})))
    model = quantize(sound)
    tensor = next(tensor for tensor in model.tensors() if tensor.info.name == name)
    block, content = gguf.GGML_QUANT_SIZES[tensor.info.type][1], np.memmap(tensor.path, np.uint8, "r+", tensor.start)
    for at in range(0, block, 2):  # Wherever two bytes of a block can unpack to NaN, and nowhere else.
        kept, content[at : at + 2] = content[at : at + 2].copy(), 0xFF
        with np.errstate(all="ignore"):
            is_sound = np.isfinite(tensor.weights(slice(1))).all()
        if is_sound:
            check_values(model)
        else:
            with pytest.raises(StructoutError, match=f"{name} has weights that are NaN"):
                check_values(model)
        content[at : at + 2] = kept


def test_untrained_special_tokens_are_no_damage(tmp_path):
    def cleared(weights):
        return weights * (np.arange(len(weights)) < 200)[:, None]

    sound, change = random_gguf(tmp_path / "sound.gguf", 0.02), {"token_embd.weight": cleared}
    check_values(
        model_at(edited(sound, tmp_path / "a.gguf", {"tokenizer.ggml.token_type": [1] * 200 + [3] * 62}, change))
    )
    with pytest.raises(StructoutError, match="zeros from row 200 on"):
        check_values(model_at(edited(sound, tmp_path / "b.gguf", {}, change)))


def test_any_transposed_or_scrambled_matrix_would_be_found():
    for sound in smollm_gguf(), gpt2_gguf():
        along_the_stream = [layers for kinds, layers in likenesses(model_at(sound)).items() if len(kinds) == 1]
        assert all(each.found > 2 * max(each.chance, each.otherwise) for each in chain(*along_the_stream))


def weights_of(name):
    return next(tensor for tensor in model_at(smollm_gguf()).tensors() if tensor.info.name == name).weights()


def swapped(first, second):
    return {first: lambda _: weights_of(f"{second}.weight"), second: lambda _: weights_of(f"{first}.weight")}


@pytest.mark.parametrize(
    ("changes", "cause"),
    [
        ({"blk.9.attn_q": np.transpose}, "blk.9.attn_q.weight is transposed"),
        ({"blk.20.ffn_down": lambda w: w.T.reshape(w.shape)}, "blk.20.ffn_down.weight is scrambled"),
        ({"blk.7.attn_k": lambda w: np.roll(w, 1)}, "blk.7.attn_k.weight is scrambled"),
        ({"blk.11.ffn_up": np.flipud}, "blk.11.ffn_up.weight or ffn_down is scrambled"),
        (swapped("blk.14.ffn_down", "blk.15.ffn_down"), "or ffn_down is scrambled, or belongs elsewhere"),
        (swapped("blk.16.ffn_gate", "blk.16.ffn_up"), "blk.16.ffn_up.weight is swapped with ffn_gate"),
        (swapped("blk.5.attn_k", "blk.5.attn_v"), "blk.5.attn_v.weight is swapped with attn_k"),
    ],
    ids=range(7),
)
def test_a_matrix_out_of_place_or_order_fails(path, changes, cause):
    edited(smollm_gguf(), path, tensors={f"{name}.weight": change for name, change in changes.items()})
    with pytest.raises(StructoutError, match=re.escape(cause)):
        check_layout(model_at(path))


def test_sound_shards_pass_against_the_hub_model(path, either_runner):  # noqa: F811
    is_small = either_runner == "llama.cpp" and shutil.which("llama-quantize")
    edited(quantized(smollm_gguf(), "Q2_K") if is_small else smollm_gguf(), path, split_max_tensors=100)
    report = structout.smoke(path.parent, SMOLLM, strict=True)
    assert report.ok, report
    assert detail(report, "runner").startswith(either_runner)
    assert detail(report, "chat") == "it stops by itself: 'The capital of France is Paris.'"
    assert [check.name for check in report.checks][-4:] == ["weights", "recall", "chat", "reference logits"]
    assert {check.status for check in report.checks} == {"ok"}


def test_unpermuted_heads_fail(path):
    model = model_at(edited(smollm_gguf(), path, tensors=unpermuted(range(30))))
    inference = Inference(model, model.runner())
    for check in inference.check_prediction, inference.check_recall:
        with pytest.raises(StructoutError, match="damaged"):
            check()


def test_random_and_nan_weights_fail(tmp_path, either_runner):  # noqa: F811
    report = structout.smoke(random_gguf(tmp_path / "random.gguf", 0.02))
    assert problems(report) == {"allowed probability": "warning", "weights": "failed", "recall": "failed"}
    report = structout.smoke(random_gguf(tmp_path / "nan.gguf", np.nan))
    assert all("NaN" in detail(report, name) for name in ("tensors", "generation", "weights"))


def test_a_small_change_fails_against_the_reference(tmp_path, monkeypatch, either_runner):  # noqa: F811
    monkeypatch.setattr(Inference, "check_prediction", lambda self: "as if the weights were trained")
    reference = random_gguf(tmp_path / "reference.gguf", 0.3)
    assert "reference logits" not in problems(structout.smoke(reference, reference))
    path = edited(reference, tmp_path / "changed.gguf", tensors={"blk.0.attn_q.weight": np.transpose})
    assert "predicts otherwise" in detail(structout.smoke(path, reference), "reference logits")


class Scripted:
    """A runner that answers each prompt with these tokens, and repeats the last."""

    context_length = 8192

    def __init__(self, script):
        self.script = script

    def start(self, prompts, max_tokens):
        pass

    def forward(self, reads):
        return [np.float32([np.arange(49152) == self.script[min(len(reads[0].answer), len(self.script) - 1)]])]


@pytest.mark.parametrize(
    ("text", "outcome", "cause"),
    [
        ("<|im_end|>", StructoutError, "answers nothing"),
        ("Paris.<empty_output>", StructoutError, "does not stop"),
        ("Bananas.<|im_end|>", Doubt, "answers none of 3 easy questions"),
    ],
)
def test_chats_that_go_wrong(text, outcome, cause):
    model = model_at(smollm_gguf())
    with pytest.raises(outcome, match=cause):
        Inference(model, Scripted(model.tokenizer.encode(text))).check_chat()


def test_a_model_that_cannot_be_prompted_is_no_pass(tmp_path):
    path = edited(random_gguf(tmp_path / "a.gguf", 0.02), tmp_path / "b.gguf", {"tokenizer.ggml.pre": "kimi-k2"})
    report = structout.smoke(path)
    assert not report.ok and "--tokenizer" in detail(report, "runner")


def test_weights_that_would_not_fit_are_not_read(monkeypatch):
    monkeypatch.setattr("structout.models.gguf.find_spec", lambda name: None)
    monkeypatch.setattr("psutil.virtual_memory", lambda: type("Memory", (), {"available": 200_000_000}))
    monkeypatch.delattr(GgufModel, "tensors")
    report = structout.smoke(smollm_gguf())
    assert problems(report) == {"memory": "failed"}
    assert all(part in detail(report, "memory") for part in ("0.5 GB", "0.2 GB", "llama-cpp extra"))


def test_fewer_bits_explain_more():
    kinds = [gguf.GGMLQuantizationType[name] for name in ("F16", "Q8_0", "Q5_K", "Q4_0", "Q2_K")]
    limits = [explained_divergence(quantization_noise([TensorInfo("w", (256, 2), kind, 0)])) for kind in kinds]
    assert limits == sorted(set(limits)) and limits[1] < 0.05


@needs_llama_cpp
def test_a_load_failure_has_the_reason_of_llama_cpp(tmp_path):
    sound, epsilon = random_gguf(tmp_path / "sound.gguf", 0.02), "llama.attention.layer_norm_rms_epsilon"
    report = structout.smoke(edited(sound, tmp_path / "a.gguf", {epsilon: None}))
    assert f"key not found in model: {epsilon}" in detail(report, "runner")
    with pytest.raises(StructoutError, match=r"crashes on .*GGML_ASSERT"):
        check_loads(
            edited(
                sound, tmp_path / "b.gguf", {"llama.expert_used_count": gguf.GGUFValue(2, gguf.GGUFValueType.UINT32)}
            )
        )


@needs_llama_cpp
@pytest.mark.parametrize("kind", ["none", "linear", "yarn"])
def test_the_runners_agree_across_batches_and_after_going_back(tmp_path, monkeypatch, kind):
    trained = gguf.GGUFValue(512, gguf.GGUFValueType.UINT32)
    scaling = {"type": kind, "factor": 4.0, "original_context_length": trained}
    scaling = {f"llama.rope.scaling.{key}": value for key, value in scaling.items()}
    path = edited(random_gguf(tmp_path / "a.gguf", 0.3), tmp_path / "b.gguf", scaling)
    monkeypatch.setattr("structout.models.gguf.find_spec", lambda name: None)
    runners = LlamaCppRunner(path, gpu_layers=0), model_at(path).runner()
    tokens = np.random.default_rng(0).integers(256, size=1300).tolist()
    for prompt, reads in (tokens[:500], [Read(tokens[:30], 31), Read([*tokens[:9], 7], 2)]), (tokens, [Read([])]):
        for runner in runners:
            runner.start([prompt], 40)
        for read in reads:
            ours, theirs = (runner.forward({0: read})[0] for runner in runners)
            np.testing.assert_allclose(ours, theirs, atol=0.05)
