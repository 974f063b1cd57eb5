"""One forward pass for sequences of any lengths, each with a KV cache of its own. Nothing here knows of structout."""

from itertools import accumulate
from pathlib import Path
from typing import Any, TypeAlias

import torch
from torch import Tensor
from torch.nn.functional import scaled_dot_product_attention
from transformers import AttentionInterface, AutoModelForCausalLM

KVCache: TypeAlias = dict[int, tuple[Tensor, Tensor]]
"""The keys and values of one sequence, by layer."""


class Model:
    """The new tokens of all sequences are packed into one row, so only attention has to tell them apart."""

    def __init__(self, source: str) -> None:
        options = {}
        if source.endswith(".gguf"):
            source, options = str(Path(source).parent), {"gguf_file": Path(source).name}
        AttentionInterface.register("packed", _attend)
        self.device = torch.device("cuda" if torch.cuda.is_available() else "cpu")
        self._model = AutoModelForCausalLM.from_pretrained(
            source, dtype=torch.float32, attn_implementation="packed", **options
        ).to(self.device)
        self.vocab_size: int = self._model.config.vocab_size
        self.context_length: int = self._model.config.max_position_embeddings

    @torch.no_grad()
    def forward(self, unread: list[list[int]], caches: list[KVCache], wanted: list[int]) -> Tensor:
        """For each sequence, the logits after the last few of its `unread` tokens: as many as are `wanted`."""
        lengths = [len(tokens) for tokens in unread]
        starts = [cache[0][0].shape[2] if cache else 0 for cache in caches]
        positions = [start + at for start, length in zip(starts, lengths, strict=True) for at in range(length)]
        ends = accumulate(lengths)
        kept = [at for end, count in zip(ends, wanted, strict=True) for at in range(end - count, end)]
        output = self._model(
            input_ids=torch.tensor([[token for tokens in unread for token in tokens]], device=self.device),
            position_ids=torch.tensor([positions], device=self.device),
            logits_to_keep=torch.tensor(kept, device=self.device),
            use_cache=False,
            kv_caches=caches,
            lengths=lengths,
        )
        logits: Tensor = output.logits[0]
        return logits


def forget(cache: KVCache, count: int) -> None:
    """Take the last `count` tokens out of a cache."""
    for layer, (keys, values) in cache.items():
        kept = keys.shape[2] - count
        cache[layer] = keys[:, :, :kept], values[:, :, :kept]


def _attend(
    layer: Any, query: Tensor, key: Tensor, value: Tensor, mask: None, *, scaling: float, **batch: Any
) -> tuple[Tensor, None]:
    outputs = []
    pieces = (packed.split(batch["lengths"], dim=2) for packed in (query, key, value))
    for cache, q, k, v in zip(batch["kv_caches"], *pieces, strict=True):
        if past := cache.get(layer.layer_idx):
            k, v = torch.cat([past[0], k], dim=2), torch.cat([past[1], v], dim=2)
        cache[layer.layer_idx] = k, v
        visible = q.new_ones(q.shape[2], k.shape[2], dtype=torch.bool).tril(k.shape[2] - q.shape[2])
        outputs.append(scaled_dot_product_attention(q, k, v, visible, scale=scaling, enable_gqa=True))
    return torch.cat(outputs, dim=2).transpose(1, 2), None
