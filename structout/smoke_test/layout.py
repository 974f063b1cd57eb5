"""Whether each matrix lies in its own place and order. One that does not may cost less than quantizing does.

Training makes some channels large and others small, alike in all the matrices that share them. So the sizes of a
matrix's rows or columns correlate with those of its neighbours, unless it is transposed, scrambled or out of place.
"""

import re
from collections import defaultdict
from collections.abc import Iterator
from itertools import product
from statistics import median
from typing import NamedTuple, TypeAlias

import numpy as np
from numpy.typing import NDArray

from structout.errors import StructoutError
from structout.models.gguf import GgufModel
from structout.smoke_test.results import Doubt

_Sizes: TypeAlias = NDArray[np.float32]
"""The sum of the squared weights of each channel."""

_MATRIX = re.compile(r"blk\.(\d+)\.(attn_(?:q|k|v|qkv|output)|ffn_(?:gate|up|down))\.weight")
_WRITERS = ("attn_output", "ffn_down")
"""Their rows are the channels of the residual stream. For the other matrices, the columns are."""
_PAIRS = (("ffn_up", "ffn_down", "ffn_gate"), ("attn_v", "attn_output", "attn_k"))
"""Two matrices that share a layer's inner channels, and another with the shape of the first."""
_FEWEST_CHANNELS, _MOST_CHANNELS = 128, 1024
_ALIKE = 0.6
_CHANCE = 3.5
"""In standard deviations. The sizes of n unrelated channels correlate by 0 ± 1/√n."""


class _Matrix(NamedTuple):
    stream: _Sizes
    inner: _Sizes
    inner_count: int
    is_square: bool


class Likeness(NamedTuple):
    """How well the channels of a matrix in one layer match its neighbours'."""

    layer: int
    found: float
    chance: float
    """The most that unrelated channels would."""
    otherwise: float
    """How well they would, if the matrix were transposed, or swapped with another."""


def check_layout(model: GgufModel) -> str:
    doubt = None
    for kinds, layers in (measured := likenesses(model)).items():
        usual = median(each.found for each in layers)
        # Some architectures have no such likeness, and a model that was grown may have many layers without it.
        is_telling = usual > _ALIKE and sum(each.found < each.chance for each in layers) <= 2
        for layer, found, chance, otherwise in layers:
            name = f"blk.{layer}.{kinds[0]}.weight"
            evidence = f"its channels match its neighbours' by {found:.2f}, and by {usual:.2f} in other layers"
            if otherwise > max(2 * found, 2 * chance, usual / 2) and (len(kinds) == 1 or is_telling):
                mistake = "transposed" if len(kinds) == 1 else f"swapped with {kinds[2]}"
                raise StructoutError(f"{name} is {mistake}: {evidence}")
            if found < chance and is_telling:
                reason = f"{' or '.join([name, *kinds[1:2]])} is scrambled, or belongs elsewhere: {evidence}"
                if layer and kinds != ("ffn_gate",) and chance < 0.2:
                    raise StructoutError(reason)
                doubt = Doubt(f"perhaps {reason}")  # Sound first layers, gates and narrow matrices come near to this.
    if doubt:
        raise doubt
    return "no matrix is transposed, scrambled or out of place" if measured else "no matrix is large enough to tell"


def likenesses(model: GgufModel) -> dict[tuple[str, ...], list[Likeness]]:
    """For each kind of matrix along the residual stream, and then for each of `_PAIRS` along its inner channels."""
    matrices = dict(_matrices(model))
    measured: dict[tuple[str, ...], list[Likeness]] = defaultdict(list)
    streams = {place: _profile(each.stream) for place, each in matrices.items() if len(each.stream) >= 512}
    for (layer, kind), own in streams.items():
        if near := [other for (at, _), other in streams.items() if abs(at - layer) <= 1 and other is not own]:
            matrix = matrices[layer, kind]
            measured[kind,].append(_likeness(layer, near, own, _profile(matrix.inner) if matrix.is_square else None))

    heads = model.settings.get("attention.head_count_kv", model.settings.get("attention.head_count"))
    for kinds, layer in product(_PAIRS, sorted({layer for layer, _ in matrices})):
        first, second, twin = (matrices.get((layer, kind)) for kind in kinds)
        if first and second and (count := len(shared := _shared_sizes(first, second, heads))) >= _FEWEST_CHANNELS:
            swapped = _profile(twin.inner[:count]) if twin and twin.inner_count == first.inner_count else None
            measured[kinds].append(_likeness(layer, [_profile(shared)], _profile(first.inner[:count]), swapped))
    return measured


def _likeness(layer: int, neighbours: list[_Sizes], own: _Sizes, otherwise: _Sizes | None) -> Likeness:
    found, other = (0.0 if each is None else float(np.abs(np.dot(neighbours, each)).max()) for each in (own, otherwise))
    return Likeness(layer, found, _CHANCE / len(own) ** 0.5, other)


def _matrices(model: GgufModel) -> Iterator[tuple[tuple[int, str], _Matrix]]:
    for tensor in model.tensors():
        if (match := _MATRIX.fullmatch(tensor.info.name)) and len(tensor.info.shape) == 2:
            squares, (width, height) = np.square(tensor.weights(slice(_MOST_CHANNELS))), tensor.info.shape
            rows, columns = squares.sum(axis=1), squares.sum(axis=0)[:_MOST_CHANNELS]
            sides = (rows, columns, width) if match[2] in _WRITERS else (columns, rows, height)
            yield (int(match[1]), match[2]), _Matrix(*sides, width == height)


def _shared_sizes(first: _Matrix, second: _Matrix, heads: object) -> _Sizes:
    """The sizes in `second` of the inner channels of `first`. A group of query heads shares one head of keys."""
    group, rest = divmod(second.inner_count, first.inner_count)
    if group == 1 and not rest:
        return second.inner
    if rest or not isinstance(heads, int) or not heads or first.inner_count % heads:
        return second.inner[:0]
    head = first.inner_count // heads
    whole = len(second.inner) // (group * head)
    sizes: _Sizes = second.inner[: whole * group * head].reshape(whole, group, head).sum(axis=1).ravel()
    return sizes


def _profile(sizes: _Sizes) -> _Sizes:
    """Centred and of length 1, so that a dot product is a correlation. Clipped, so that no one channel decides it."""
    logarithms = np.log(sizes + 1e-30)
    profile: _Sizes = np.clip(logarithms - np.median(logarithms), -2, 2)
    profile -= profile.mean()
    return profile / (np.linalg.norm(profile) or 1.0)
