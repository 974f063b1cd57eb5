"""The real SmolLM2 under mlx-lm's own loops."""

import json
import re

import mlx.core as mx
import mlx_lm
import pytest
from huggingface_hub import snapshot_download
from mlx_lm.models import llama
from mlx_lm.sample_utils import make_sampler

from structout import Regex, TokenizerError
from structout.hosts import BudgetWarning, mlx_processor
from tests.support.tokenizers import SMOLLM
from tests.support.validation import why_invalid

PERSON = {"type": "object", "properties": {"name": {"type": "string"}, "age": {"type": "integer"}}}
PERSON |= {"required": ["name", "age"], "additionalProperties": False}
CODE = r"[a-f]{3}-\d{4}"


@pytest.fixture(scope="module")
def smollm():
    model, tokenizer = mlx_lm.load(snapshot_download(SMOLLM, allow_patterns=["*.json", "*.txt", "model.safetensors"]))
    model.set_dtype(mx.float32)  # MLX is many times slower in bfloat16 on a CPU.
    return model, tokenizer


@pytest.fixture(scope="module")
def tokenizer(smollm):
    return smollm[1]


def random_model(seed, vocab_size=49152):
    mx.random.seed(seed)
    sizes = {"hidden_size": 8, "num_hidden_layers": 1, "intermediate_size": 8, "num_attention_heads": 1}
    model = llama.Model(llama.ModelArgs("llama", rms_norm_eps=1e-5, vocab_size=vocab_size, **sizes))
    model.set_dtype(mx.bfloat16)
    return model


def test_the_answer_is_right_and_its_last_number_does_not_run_on(smollm):
    model, tokenizer = smollm
    prompt = '{"name": "Bo", "age": 7, "city": "Oslo"}\nAnn, 31, of Rome:\n'
    processors = [mlx_processor(tokenizer, PERSON)]
    *steps, last = mlx_lm.stream_generate(model, tokenizer, prompt, max_tokens=24, logits_processors=processors)
    assert json.loads("".join(step.text for step in [*steps, last])) == {"name": "Ann", "age": 31}
    assert last.finish_reason == "stop"


def test_one_processor_serves_a_chat_whose_prompts_hold_its_earlier_answers(tokenizer):
    model, processors, prompt = random_model(0), [mlx_processor(tokenizer, Regex(CODE))], tokenizer.encode("A code:")
    for _ in range(3):
        steps = list(mlx_lm.stream_generate(model, tokenizer, prompt, logits_processors=processors))
        assert re.fullmatch(CODE, "".join(step.text for step in steps))
        prompt += [step.token for step in steps] + tokenizer.encode("One more:")


def test_an_earlier_prompt_plus_one_token_is_a_new_prompt(tokenizer):
    model, options = random_model(0), {"logits_processors": [mlx_processor(tokenizer, Regex(CODE))]}
    prompt = tokenizer.encode("A code:")
    prompts = [prompt, prompt + tokenizer.encode("a"), prompt + tokenizer.encode("?")]
    texts = [mlx_lm.generate(model, tokenizer, one, **options) for one in prompts]
    texts += [mlx_lm.generate(model, tokenizer, one, draft_model=model, **options) for one in prompts]
    texts += mlx_lm.batch_generate(model, tokenizer, prompts, **options).texts
    assert [text for text in texts if not re.fullmatch(CODE, text)] == []


def test_another_loop_may_call_it(tokenizer):
    processor = mlx_processor(tokenizer, Regex("ab"))
    for _ in range(2):
        tokens = tokenizer.encode("A code:")
        while tokens[-1] != tokenizer.eos_token_id:
            tokens.append(processor(mx.array(tokens), mx.zeros((1, 49152))).argmax().item())
        assert tokenizer.decode(tokens[:-1]) == "A code:ab"


def test_a_draft_model_does_not_change_the_answer(tokenizer):
    model, options = random_model(0), {"logits_processors": [mlx_processor(tokenizer, Regex(CODE))]}
    alone = mlx_lm.generate(model, tokenizer, "A code:", **options)
    for draft in model, random_model(1):
        assert mlx_lm.generate(model, tokenizer, "A code:", draft_model=draft, num_draft_tokens=3, **options) == alone


def test_a_batch_may_share_a_processor_and_a_prompt(tokenizer):
    prompts = [tokenizer.encode(text) for text in ("A code:", "A code:", "A code:", "Another code, please:")]
    options = {"logits_processors": [mlx_processor(tokenizer, Regex(CODE))], "sampler": make_sampler(temp=1.0)}
    texts = mlx_lm.batch_generate(random_model(0), tokenizer, prompts, **options).texts
    assert [text for text in texts if re.fullmatch(CODE, text)] == texts
    assert len(set(texts)) == 4


def test_the_budget_closes_the_answer_and_warns(tokenizer):
    processors = [mlx_processor(tokenizer, PERSON, max_tokens=14)]
    with pytest.warns(BudgetWarning) as warned:
        text = mlx_lm.generate(random_model(0), tokenizer, "Who?", max_tokens=14, logits_processors=processors)
    assert (why_invalid(PERSON, text), len(warned)) == (None, 1)


def test_another_models_tokenizer_is_refused(tokenizer):
    with pytest.raises(TokenizerError, match="32,000 logits"):
        mlx_lm.generate(random_model(0, 32000), tokenizer, "A", logits_processors=[mlx_processor(tokenizer, PERSON)])
