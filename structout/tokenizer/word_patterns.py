"""How each model family cuts text into words, by the names that GGUF files use in `tokenizer.ggml.pre`."""

_CONTRACTION = r"'(?:[sStTmMdD]|[rRvV][eE]|[lL][lL])"
_SPACES = r"\s*[\r\n]+|\s+(?!\S)|\s+"
_DIGIT, _THREE_DIGITS = r"\p{N}", r"\p{N}{1,3}"
_GPT2 = r"'s|'t|'re|'ve|'m|'ll|'d| ?\p{L}+| ?\p{N}+| ?[^\s\p{L}\p{N}]+|\s+(?!\S)"
_FINNISH = r" ?[^(\s|.,!?…。，、।۔،)]+"


def _gpt4(digits: str, letters: str = r"\p{L}") -> str:
    return rf"{_CONTRACTION}|[^\r\n\p{{L}}\p{{N}}]?[{letters}]+|{digits}| ?[^\s{letters}\p{{N}}]+[\r\n]*|{_SPACES}"


def _by_case(digits: str, suffix: str) -> str:
    # As in llama.cpp, only ASCII letters have a case here. The makers' own patterns know the case of every letter.
    lead, upper, lower = r"[^\r\n\p{L}\p{N}]?", r"[^\P{L}a-z]", r"[^\P{L}A-Z]"
    words = f"{lead}{upper}*{lower}+{suffix}|{lead}{upper}+{lower}*{suffix}"
    return rf"{words}|{digits}| ?[^\s\p{{L}}\p{{N}}]+[\r\n/]*|{_SPACES}"


_FAMILIES = {
    "default": (r"[\p{P}$+<=>^~|]+", _GPT2, r"\p{N}+", "[0-9]{3}"),
    "gpt-2 phi-2 mpt olmo jais exaone4 gigachat mellum trillion granite-docling a.x-4.0 roberta-bpe": (_GPT2,),
    "smollm starcoder refact command-r codeshell exaone minerva-7b": (_DIGIT, _GPT2),
    "falcon": (r"[\p{P}$+<=>^~|`]+", _GPT2, "[0-9]{3}"),
    "llama3 llama-v3 llama-bpe falcon3 falcon-h1 midm-2.0 lfm2 dbrx smaug-bpe glm4 chatglm-bpe": (
        _gpt4(_THREE_DIGITS),
    ),
    "qwen2 deepseek-r1-qwen stablelm2 hunyuan megrez grok-2 solar-open kormo": (_gpt4(_DIGIT),),
    "qwen35": (_gpt4(_DIGIT, letters=r"\p{L}\p{M}"),),
    "tekken pixtral": (_by_case(_DIGIT, suffix=""),),
    "gpt-4o llama4 minimax-m2": (_by_case(_THREE_DIGITS, suffix=f"(?:{_CONTRACTION})?"),),
    "deepseek-coder": (r"[\r\n]", r"\s?\p{L}+", r"\s?\p{P}+", r"(?:(?!\s)[\u0800-\u9fa5\uac00-\ud7ff])+", _DIGIT),
    "deepseek-v3 hunyuan-dense": (
        _THREE_DIGITS,
        r"[\u4e00-\u9fa5\u3040-\u30ff]+",
        r"[!-/:-@\[-`{-~][A-Za-z]+|[^\r\n\p{L}\p{P}\p{S}]?[\p{L}\p{M}]+| ?[\p{P}\p{S}]+[\r\n]*|" + _SPACES,
    ),
    "bloom poro-chat gpt3-finnish": (_FINNISH,),
    "viking": (_FINNISH, _DIGIT),
}

WORD_PATTERNS = {name: patterns for names, patterns in _FAMILIES.items() for name in names.split()}

# These take a word that is a token as it stands, even if no chain of merges leads to it.
WHOLE_WORDS = frozenset(
    {"llama3", "llama-v3", "llama-bpe", "falcon3", "falcon-h1", "midm-2.0", "lfm2", "glm4", "tekken", "pixtral"}
)
