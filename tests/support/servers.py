"""What the tests of vLLM and SGLang share: schemas, and a model that needs no GPU."""

import json
import random
from pathlib import Path

import torch

from tests.support.tokenizers import SMOLLM, mistral_file, mistral_pipeline, smollm

torch.set_num_threads(1)  # Its threads would spin beside those that compile.

EOS = 2
PERSON = {
    "type": "object",
    "properties": {
        "name": {"type": "string", "maxLength": 12},
        "age": {"type": "integer", "minimum": 0, "maximum": 120},
        "pets": {"type": "array", "items": {"enum": ["cat", "dog"]}, "maxItems": 3},
    },
    "required": ["name", "age", "pets"],
    "additionalProperties": False,
}
ADA = '{"name": "Ada", "age": 36, "pets": ["cat"]}'
# Both servers' default backends take this schema, and then allow a day that does not exist.
DATE = {"type": "string", "format": "date"}
NO_SUCH_DAY = '"2023-02-31"'
IMPOSSIBLE = {"type": "string", "enum": [1]}  # vLLM's validation lets it through


class RandomModel:
    """Seeded noise that leans towards closing what is open. A request's script is what it would say if let."""

    def __init__(self):
        self.scripts = {}
        self.runners_up = []
        """Tokens that it likes best after those of its script, the better first."""
        self._rng = random.Random(0)
        self._noise = torch.Generator().manual_seed(0)
        self._closers = [EOS, *(smollm().encode(text)[0] for text in '"}],:1')]

    def logits(self, name, position):
        logits = torch.rand(smollm().vocab_size, generator=self._noise)
        logits[self._closers] += torch.rand(len(self._closers), generator=self._noise)
        logits[self.runners_up] = 9.0 - torch.arange(len(self.runners_up))
        logits[self.scripts.get(name, [])[position : position + 1]] = 10
        return logits

    def draft(self, name, position, length):
        """The script while it lasts, and then guesses, most of which a grammar refuses."""
        scripted = self.scripts.get(name, [])[position : position + length]
        return scripted + self._rng.choices(self._closers, k=length - len(scripted))


def script(text):
    return [*smollm().encode(text), EOS]


def text_of(tokens):
    return smollm().decode([token for token in tokens if token != EOS])


OPEN_PERSON = {key: value for key, value in PERSON.items() if key != "additionalProperties"}
STORY = {"type": "object", "properties": {"story": {"type": "string"}, "n": {"type": "integer"}}}
STORY |= {"required": ["story", "n"], "additionalProperties": False}
LONG_STORY = '{"story": "' + "the end is not near " * 5 + '", "n": 12345}'
RUN_ON = '{"story": "a", "n": 5, "more": 1}'
"""Under `STORY` the last comma is refused. A model whose next best token is a digit then goes on with the number."""
SLOW = {"allOf": [{"oneOf": [{"required": [f"a{at}", f"b{at}"]}, {"required": [f"c{at}"]}]} for at in range(40)]}
"""It compiles until it meets a limit."""
# A budget can rule out its second half while there is much room left.
COUNT = "1(, 2, 3, 4, 5, 6, 7, 8)?"
HARMONY_CALL = {
    "type": "structural_tag",
    "format": {"type": "tag", "begin": "go", "content": {"type": "const_string", "value": "!"}, "end": "<repo_name>"},
}
"""It ends with a special token, as Harmony's calls end with `<|call|>`."""


def renamed_tokenizer(folder, names):
    """SmolLM2's tokenizer, with other names for some of its special tokens, as a model's parser expects them."""
    from huggingface_hub import hf_hub_download

    for file in "tokenizer.json", "tokenizer_config.json":
        text = Path(hf_hub_download(SMOLLM, file)).read_text()
        for old, new in names.items():
            text = text.replace(f'"{old}"', f'"{new}"')
        (folder / file).write_text(text)
    return str(folder)


def magistral_tokenizer(folder):
    """Mistral's tokenizer file, with the special tokens of its reasoning models."""
    from mistral_common.tokens.tokenizers.base import SpecialTokens
    from mistral_common.tokens.tokenizers.tekken import Tekkenizer

    content = json.loads(mistral_file("tekken_240718.json").read_text())
    older = [SpecialTokens(token["token_str"]) for token in Tekkenizer.DEPRECATED_SPECIAL_TOKENS]
    names = [token.value for token in dict.fromkeys([*older, *SpecialTokens])]
    content["special_tokens"] = [{"rank": at, "token_str": name, "is_control": True} for at, name in enumerate(names)]
    content["config"] |= {"version": "v13", "default_vocab_size": 4096}
    content["vocab"] = content["vocab"][:4096]
    (folder / "tekken.json").write_text(json.dumps(content))
    return str(folder)


def sentencepiece_model(folder):
    """The files of a model with Mistral's vocabulary, and no weights."""
    from transformers import LlamaConfig, PreTrainedTokenizerFast

    PreTrainedTokenizerFast(tokenizer_object=mistral_pipeline(), eos_token="</s>").save_pretrained(folder)
    LlamaConfig(vocab_size=32000, architectures=["LlamaForCausalLM"]).save_pretrained(folder)
    return str(folder)
