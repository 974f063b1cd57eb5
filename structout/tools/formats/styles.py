"""How arguments are written where they are not JSON."""

import re
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from html import escape
from typing import NamedTuple

from structout.tools.formats.notation import markers_in


class Quotes(NamedTuple):
    """One way to write a string."""

    open: str = ""
    close: str = ""
    escapes: bool = False
    """Whether it has Python's backslash escapes. Otherwise the text is raw."""
    before: str = ""
    """If any: `close` ends the string only in front of one of these characters."""
    excludes: str = ""
    """A regex for what else the text cannot hold."""


@dataclass(frozen=True, kw_only=True, eq=False)
class Style:
    arguments: str = "~$members"
    member: str
    separator: str = ""
    key: str = r'[^\s<>"\x00-\x1f]+(?: [^\s<>"\x00-\x1f]+)*'
    """A regex for the keys that can be written."""
    own_keys: tuple[str, ...] = ()
    """The keys that would spell one of the format's own tags."""
    key_quotes: tuple[str, ...] = ("",)
    entities: str = ""
    """The characters that a key has as XML entities."""
    types: Mapping[str, str] = field(default_factory=dict)
    """What `$type` is for each kind of value."""
    strings: tuple[Quotes, ...] = (Quotes(),)
    padding: str = ""
    """It may stand at each end of a value, and is then no part of it."""
    object: str = ""
    array: str = ""
    item: str = ""
    """These three are set if the style goes on inside values. Otherwise objects and arrays are JSON."""
    python_containers: bool = False
    """Whether objects and arrays may also be as Python writes them."""
    python_words: tuple[str, ...] = ()
    """Those of `True`, `False` and `None` that may be written."""
    python_only: bool = False
    """Whether a parser takes only Python, in which JSON's `true` is a name."""
    excludes: str = ""
    """A regex for what no value can hold, because a parser would take it for markup."""
    server_nulls: str = ""
    """A regex for the strings that a server reads as null, whatever their type."""
    server_unquotes: bool = False
    """Whether a server takes the quotes off a string that looks like a literal."""
    server_strips: bool = False
    """Whether a server takes the whitespace off both ends of a string."""

    @property
    def is_typed(self) -> bool:
        """Whether the text tells a string from other values. Otherwise a parser asks the schema."""
        return bool(self.types) or all(quotes.open for quotes in self.strings)

    @property
    def markers(self) -> tuple[str, ...]:
        return markers_in(self.member, self.strings[0].close)

    def spell(self, key: str) -> str | None:
        """None for a key that cannot be written."""
        key = escape_entities(key, self.entities)
        return key if re.fullmatch(self.key, key) else None


def escape_entities(text: str, entities: str) -> str:
    return "".join(escape(char) if char in entities else char for char in text) if entities else text


def _any_of(*texts: str) -> str:
    return "|".join(map(re.escape, texts))


def _labels(string: str, scalar: str, **others: str) -> dict[str, str]:
    return dict.fromkeys(("number", "boolean", "null", "object", "array"), scalar) | {"string": string} | others


def arg_tags(*more: str, prefix: str = "", suffix: str = "") -> Style:
    """GLM's style, which others have taken up with tags of their own."""
    key, value, *calls = (f"{prefix}{name}{suffix}" for name in ("arg_key", "arg_value", "tool_call", *more))
    return Style(
        member=f"<{key}>$key</{key}>~<{value}>$value</{value}>~",
        excludes=f"</?(?:{_any_of(key, value, *calls)})>",
        server_unquotes=True,
    )


def _dsml(space: str) -> Style:
    tag = f"｜DSML｜{space}parameter"
    return Style(
        member=f'<{tag} name="$key" string="$type">$value</{tag}>~',
        types=_labels("true", "false"),
        excludes="｜DSML｜",
    )


_PYTHON_WORDS = ("True", "False", "None")
_PYTHON_STRINGS = (Quotes("'", "'", escapes=True), Quotes('"', '"', escapes=True))
PYTHON = Style(
    member="$key:~$value",
    separator=",~",
    key=r"""[^'"\\\x00-\x1f]*""",
    key_quotes=("'", '"'),
    strings=_PYTHON_STRINGS,
    object="{$members}",
    array="[$members]",
    item="$value",
    python_words=_PYTHON_WORDS,
    python_only=True,
)
PYTHONIC = Style(
    arguments=r"\($members\)",
    member="$key=$value",
    separator=",~",
    key="[A-Za-z_][A-Za-z0-9_.-]*",
    strings=_PYTHON_STRINGS,
    python_containers=True,
    python_words=_PYTHON_WORDS,
    python_only=True,
    excludes=_any_of("<|python_start|>", "<|python_end|>"),
)
LFM = replace(
    PYTHONIC,
    strings=(Quotes("'", "'", before=",)"), Quotes('"', '"', before=",)")),
    python_only=False,
    excludes=_any_of("<|tool_call_start|>", "<|tool_call_end|>"),
)
MIMO = Style(
    member="<parameter=$key>$value</parameter>~",
    python_words=("True", "False"),
    excludes=r"<\s*/\s*parameter\s*>|<\s*parameter\s*=|<function=|</function>|</?tool_call>",
    server_nulls="(?i:null)",
)
QWEN = replace(MIMO, padding="\n", python_words=_PYTHON_WORDS)
SEED = replace(QWEN, python_containers=True, excludes=QWEN.excludes + "|</?seed:tool_call>")
GLM = arg_tags()
MINIMAX = Style(
    member='<parameter name="$key">$value</parameter>~',
    excludes=r"<\s*/\s*parameter\s*>|<\s*parameter\s+name\s*=|<invoke name=|</invoke>|</?minimax:tool_call>",
    server_nulls=r"\s*(?i:null|none|nil)\s*",
    server_strips=True,
)
DOTS = replace(MINIMAX, excludes="</parameter>|</invoke>|</dots_function_call>", server_nulls=r"\s*(?i:null)\s*")
MUSE = Style(
    member='<atem:parameter name="$key">$value</atem:parameter>~',
    excludes=_any_of("<atem:", "</atem:", "<|start|>", "<|message|>", "<|eom|>", "<|eot|>"),
)
MINICPM = Style(
    member='<param name="$key">$value</param>~',
    strings=(Quotes(excludes="[<&\n]"), Quotes("<![CDATA[", "]]>")),
    python_containers=True,
    python_words=_PYTHON_WORDS,
    excludes="</param>|</function>|<function name=",
)
DEEPSEEK = _dsml("")
DEEPSEEK_V4_1 = _dsml(" ")
KIMI_K3 = Style(
    member='<|open|>argument key="$key" type="$type"<|sep|>$value<|close|>argument<|sep|>~',
    entities='&"',
    types={kind: kind for kind in _labels("", "")},
    excludes=_any_of("<|open|>", "<|close|>", "<|sep|>"),
)
_BARE_KEY = r'[^\s<>"\x00-\x1f,:{}\[\]]+'
GEMMA = Style(
    arguments="{$members}",
    member="$key:$value",
    separator=",",
    key=f"{_BARE_KEY}(?: {_BARE_KEY})*",
    strings=(Quotes('<|"|>', '<|"|>'),),
    object="{$members}",
    array="[$members]",
    item="$value",
    python_words=("None",),
    excludes=_any_of("<|tool_call>", "<tool_call|>"),
)
FUNCTIONGEMMA = Style(
    arguments="{$members}",
    member="$key:<escape>$value<escape>",
    separator=",",
    key=GEMMA.key,
    python_containers=True,
    python_words=_PYTHON_WORDS,
    excludes="<escape>|<(?:start|end)_function_call>",
)
MINIMAX_NAMESPACE = "]<]minimax[>["
MINIMAX_M3 = Style(
    member=f"{MINIMAX_NAMESPACE}<$key>$value{MINIMAX_NAMESPACE}</$key>",
    arguments="$members",
    key=r'[^\s<>"/\x00-\x1f]+',
    own_keys=("tool_call", "invoke"),
    object="$members",
    array="$members",
    item=f"{MINIMAX_NAMESPACE}<item>$value{MINIMAX_NAMESPACE}</item>",
    excludes=re.escape(MINIMAX_NAMESPACE),
    server_strips=True,
)
COFL = Style(
    member='<cofl:value name="$key" type="$type">$value</cofl:value>~',
    entities='&<>"',
    types=_labels("raw", "json", object="dict", array="list"),
    object="~$members",
    array="~$members",
    item='<cofl:value type="$type">$value</cofl:value>~',
    excludes="</?cofl:",
)

XGRAMMAR_STYLES = {
    "json": None,
    "qwen_xml": QWEN,
    "minimax_xml": MINIMAX,
    "minimax_m3_xml": MINIMAX_M3,
    "deepseek_xml": DEEPSEEK,
    "deepseek_v4_1_xml": DEEPSEEK_V4_1,
    "glm_xml": GLM,
    "cohere_xml": COFL,
    "kimi_k3_xml": KIMI_K3,
    "gemma": GEMMA,
}
