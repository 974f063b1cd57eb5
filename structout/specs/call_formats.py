"""How each family of models writes a tool call. The grammar and the parser are both made from this table.

In a template, `~` is optional whitespace, parentheses hold an optional part, and `$name`, `$id`, `$arguments` and
`$answer` are filled in. All else is literal.
"""

import json
from dataclasses import dataclass

from structout.errors import GrammarError


@dataclass(frozen=True, kw_only=True)
class CallFormat:
    markers: tuple[str, ...]
    """What a vocabulary may have as special tokens. Free text never holds one."""
    calls: tuple[str, ...]
    """The ways to write one call."""
    open: str = ""
    separator: str = "~"
    close: str = ""
    """`open` and `close` enclose a run of calls."""
    answer: str = ""
    """What encloses an answer that is not a call. A format that has this cannot mix text and calls."""
    id: str = ""
    """The regex of `$id`."""
    bare_keys: tuple[str, str] | None = None
    """Where a call needs no marker: the keys of its name and of its arguments, which give it away instead."""

    def spell(self, name: str) -> str:
        return json.dumps(name, ensure_ascii=False)[1:-1] if '"$name"' in self.calls[0] else name


_HERMES = CallFormat(
    markers=("<tool_call>", "</tool_call>"),
    calls=('<tool_call>~{~"name"~:~"$name"~,~"arguments"~:~$arguments~}~</tool_call>',),
)
_DEEPSEEK_MARKERS = tuple(
    f"<｜tool▁{name}｜>" for name in ("calls▁begin", "calls▁end", "call▁begin", "call▁end", "sep")
)

FORMATS = {
    "hermes": _HERMES,
    "qwen": _HERMES,
    "qwen_3": _HERMES,
    "exaone": _HERMES,
    "llama": CallFormat(
        markers=("<|python_tag|>",),
        calls=('(<|python_tag|>~){~("type"~:~"function"~,~)"name"~:~"$name"~,~"parameters"~:~$arguments~}',),
        separator="~(;~)",
        bare_keys=("name", "parameters"),
    ),
    "mistral": CallFormat(
        markers=("[TOOL_CALLS]",),
        open="[TOOL_CALLS]~[~",
        calls=('{~"name"~:~"$name"~,~"arguments"~:~$arguments~(,~"id"~:~"$id"~)}',),
        separator="~,~",
        close="~]",
        id="[0-9A-Za-z]{9}",
    ),
    "mistral_v11": CallFormat(
        markers=("[TOOL_CALLS]", "[CALL_ID]", "[ARGS]"),
        calls=("[TOOL_CALLS]$name([CALL_ID]$id)[ARGS]~$arguments",),
        id="[0-9A-Za-z]{9}",
    ),
    "deepseek_r1": CallFormat(
        markers=_DEEPSEEK_MARKERS,
        open="<｜tool▁calls▁begin｜>",
        calls=("<｜tool▁call▁begin｜>function<｜tool▁sep｜>$name\n```json\n$arguments\n```<｜tool▁call▁end｜>",),
        close="<｜tool▁calls▁end｜>",
    ),
    "deepseek_v3_1": CallFormat(
        markers=_DEEPSEEK_MARKERS,
        open="<｜tool▁calls▁begin｜>",
        calls=("<｜tool▁call▁begin｜>$name<｜tool▁sep｜>$arguments<｜tool▁call▁end｜>",),
        close="<｜tool▁calls▁end｜>",
    ),
    "kimi": CallFormat(
        markers=tuple(
            f"<|tool_{name}|>"
            for name in ("calls_section_begin", "calls_section_end", "call_begin", "call_argument_begin", "call_end")
        ),
        open="<|tool_calls_section_begin|>~",
        calls=("<|tool_call_begin|>functions.$name:$id<|tool_call_argument_begin|>$arguments<|tool_call_end|>",),
        close="~<|tool_calls_section_end|>",
        id="[0-9]{1,6}",
    ),
    "harmony": CallFormat(
        markers=("<|start|>", "<|channel|>", "<|constrain|>", "<|message|>", "<|call|>", "<|return|>", "<|end|>"),
        calls=(
            "<|channel|>commentary to=functions.$name( )<|constrain|>json<|message|>$arguments<|call|>",
            " to=functions.$name<|channel|>commentary (<|constrain|>)json<|message|>$arguments<|call|>",
        ),
        separator="<|start|>assistant",
        answer="<|channel|>final<|message|>$answer<|return|>",
    ),
}


def call_format(name: str) -> CallFormat:
    if isinstance(name, str) and name in FORMATS:
        return FORMATS[name]
    raise GrammarError(
        f"there is no tool format {name!r}; choose from {', '.join(FORMATS)}. "
        "A format whose arguments are XML and not JSON cannot be enforced"
    )
