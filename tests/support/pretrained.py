"""transformers models: SmolLM2 itself, and tiny ones with random weights, which want anything but what is valid."""

from contextlib import contextmanager
from functools import cache

import torch
import transformers

from tests.support.tokenizers import SMOLLM, smollm


@cache
def smollm_model():
    return transformers.AutoModelForCausalLM.from_pretrained(SMOLLM, dtype=torch.float32)


@cache
def auto_tokenizer(repo=SMOLLM):
    return transformers.AutoTokenizer.from_pretrained(repo, padding_side="left")


@cache
def tiny_llama(seed=0, vocab_size=49152):
    """For SmolLM2's tokenizer."""
    torch.manual_seed(seed)
    config = transformers.LlamaConfig(
        vocab_size=vocab_size,
        hidden_size=16,
        intermediate_size=32,
        num_hidden_layers=1,
        num_attention_heads=2,
        initializer_range=0.5,
        max_position_embeddings=1024,
        bos_token_id=1,
        eos_token_id=2,
        pad_token_id=2,
    )
    return transformers.LlamaForCausalLM(config).eval()


@cache
def tiny_t5():
    """For T5's tokenizer, with its 28 logits of padding."""
    torch.manual_seed(0)
    config = transformers.T5Config(d_model=16, d_kv=8, d_ff=32, num_layers=1, num_heads=2, decoder_start_token_id=0)
    return transformers.T5ForConditionalGeneration(config).eval()


@cache
def tiny_bart():
    """For SmolLM2's tokenizer. Like the real BART, it is made to open with token 1."""
    torch.manual_seed(0)
    sizes = {"layers": 1, "attention_heads": 2, "ffn_dim": 32}
    sides = {f"{side}_{name}": size for side in ("encoder", "decoder") for name, size in sizes.items()}
    config = transformers.BartConfig(vocab_size=49152, d_model=16, init_std=0.5, **sides)
    model = transformers.BartForConditionalGeneration(config).eval()
    model.generation_config.forced_bos_token_id = 1
    return model


@cache
def tiny_gpt2():
    """Its positions are a table, which ends at 32, and its tokenizer has no pad token."""
    torch.manual_seed(0)
    config = transformers.GPT2Config(n_positions=32, n_embd=16, n_layer=1, n_head=2, initializer_range=0.5)
    return transformers.GPT2LMHeadModel(config).eval()


@cache
def tiny_sliding():
    torch.manual_seed(0)
    sizes = {"hidden_size": 16, "intermediate_size": 32, "num_attention_heads": 2, "num_key_value_heads": 2}
    sizes |= {"vocab_size": 49152, "num_hidden_layers": 1}
    config = transformers.MistralConfig(sliding_window=4, initializer_range=0.5, **sizes)
    return transformers.MistralForCausalLM(config).eval()


@cache
def tiny_mamba():
    torch.manual_seed(0)
    config = transformers.MambaConfig(vocab_size=49152, hidden_size=16, num_hidden_layers=1, eos_token_id=2)
    return transformers.MambaForCausalLM(config).eval()


@contextmanager
def counting_passes(model):
    """A list of the tokens that each forward pass reads, by row."""
    passes = []

    def note(_, __, inputs):
        passes.append(inputs.get("decoder_input_ids", inputs.get("input_ids")).tolist())

    with model.register_forward_pre_hook(note, with_kwargs=True):
        yield passes


def recite(*texts):
    """A logits processor with which a model wants to write a text and stop: one text for each row, or one for all."""
    scripts = [[*auto_tokenizer().encode(text), 2] for text in texts]
    prompt_length = None

    def wanting(input_ids, scores):
        nonlocal prompt_length
        prompt_length = prompt_length or input_ids.shape[1]
        scores = torch.zeros_like(scores)
        for row, written in enumerate(input_ids[:, prompt_length:].tolist()):
            script = scripts[row % len(scripts)]
            if written == script[: len(written)] != script:
                scores[row, script[len(written)]] = 50
        return scores

    return wanting


def resuming(text):
    """A model that wants to write `text`. Where the mask overrides it inside a string, it ends that and goes on."""
    start = None

    def processor(ids, scores):
        nonlocal start
        start = start or ids.shape[1]
        written = smollm().decode(ids[0, start:])
        meant, begun = text.split('"', written.count('"'))[-1], written.rpartition('"')[2]
        rest = meant[len(begun) :] if meant.startswith(begun) else '"'
        scores = torch.zeros_like(scores)
        scores[0, (smollm().encode_fragment(rest) or [2])[0]] = 50
        return scores

    return processor
