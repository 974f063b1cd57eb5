"""What each family of models writes around a call and between calls. `notation.py` explains the templates."""

import json
import re
from collections.abc import Iterable
from dataclasses import dataclass, replace
from functools import cached_property

from structout.errors import GrammarError
from structout.tools.formats import styles
from structout.tools.formats.notation import markers_in
from structout.tools.formats.styles import Style, escape_entities


@dataclass(frozen=True, kw_only=True, eq=False)
class CallFormat:
    calls: tuple[str, ...]
    """The ways to write one call."""
    style: Style | None = None
    """How `$arguments` are written; None for JSON."""
    open: str = ""
    separator: str = "~"
    close: str = ""
    """`open` and `close` enclose a run of calls."""
    paired: bool = False
    """Whether the optional parts of `open` and `close` are written both or neither."""
    parallel: bool = True
    """False where a server's parser reads no call if a second follows."""
    answer: str = ""
    """What encloses text that is not a call. A format that has this has no other text."""
    answer_may_lead: bool = False
    """Whether calls may follow such an answer."""
    preamble: str = ""
    """What encloses a remark that may come before the calls or the answer."""
    end: str = ""
    """What may come last in any output."""
    id: str = ""
    """The regex of `$id`."""
    id_prefix: str = ""
    """Where `$id` counts the calls of a chat: the text before it that is part of a call's id."""
    name: str = r'[^\x00-\x1f<>"]'
    """The regex of each character of a `$name` that is no JSON string."""
    telltale: str = ""
    """Where a call needs no marker, or the markers hold its name: a regex for what gives it away.

    In it, `$name` stands for the name of any of the tools.
    """
    bare_keys: tuple[str, str] | None = None
    """Where a call is bare JSON: the keys of its name and of its arguments."""
    sorts_keys: bool = False
    """Whether the model's template sorts the keys, so that they must be allowed in any order."""

    @cached_property
    def markers(self) -> tuple[str, ...]:
        """What a vocabulary may have as single tokens. Free text never holds one."""
        found = markers_in(self.open, *self.calls, self.separator, self.close, self.answer, self.preamble, self.end)
        return tuple(dict.fromkeys(found + (self.style.markers if self.style else ())))

    def forbidden(self, names: Iterable[str]) -> str:
        """A regex for what no free text holds, where tools have these names."""
        telltale = self.telltale
        if "$name" in telltale:
            known = "|".join(map(re.escape, names))
            telltale = known and telltale.replace("$name", f"(?:{known})")
        bare = f'"{self.bare_keys[0]}"[ \\t\\n\\r]*:' if self.bare_keys else ""
        return "|".join(filter(None, [*map(re.escape, self.markers), telltale, bare]))

    @property
    def id_is_index(self) -> bool:
        """Whether `$id` only numbers the calls of one turn, so that a chat needs other ids."""
        return self.id == _COUNT and not self.id_prefix

    def full_id(self, name: str, written: str) -> str:
        return self.id_prefix.replace("$name", name) + written

    @cached_property
    def quotes_names(self) -> bool:
        return self.style is None and '"$name"' in self.calls[0]

    def spell(self, name: str) -> str:
        if self.quotes_names:
            return name if name.isidentifier() else json.dumps(name, ensure_ascii=False)[1:-1]
        return escape_entities(name, self.style.entities) if self.style else name


def _json_call(name: str = "name", arguments: str = "arguments", first: str = "", last: str = "") -> str:
    return f'{{~{first}"{name}"~:~"$name"~,~"{arguments}"~:~$arguments~{last}}}'


def _json_list(start: str, end: str = "") -> CallFormat:
    return CallFormat(open=f"~{start}~[~", calls=(_json_call(),), separator="~,~", close=f"~]{end and '~' + end}")


def _functions(style: Style, tag: str = "tool_call") -> CallFormat:
    call = f"<{tag}>\n<function=$name>\n$arguments</function>\n</{tag}>"
    return CallFormat(open="~", calls=(call,), end="~", style=style, telltale="<function=")


def _invokes(style: Style, section: str, invoke: str = "invoke") -> CallFormat:
    call = f'<{invoke} name="$name">\n$arguments</{invoke}>\n'
    return CallFormat(open=f"~<{section}>\n", calls=(call,), separator="", close=f"</{section}>", style=style)


def _pythonic(style: Style, start: str, end: str) -> CallFormat:
    name = "[A-Za-z0-9_.-]"
    return CallFormat(
        open=f"{start}[", calls=("$name$arguments",), separator=",~", close=f"]{end}", style=style, name=name
    )


_ANY_NAME = "(?s:.)"
_NINE = "[0-9A-Za-z]{9}"
_COUNT = "[0-9]{1,6}"
_DEEPSEEK = CallFormat(
    open="<｜tool▁calls▁begin｜>",
    calls=("<｜tool▁call▁begin｜>$name<｜tool▁sep｜>$arguments<｜tool▁call▁end｜>",),
    separator="~~",
    close="~<｜tool▁calls▁end｜>",
    name=_ANY_NAME,
)
_HARMONY = CallFormat(
    calls=tuple(
        f"{header}<|message|>$arguments<|call|>"
        for channel in ("commentary", "analysis")
        for header in (
            f"<|channel|>{channel} to=functions.$name( )<|constrain|>json",
            f" to=functions.$name<|channel|>{channel} (<|constrain|>)json",
        )
    ),
    separator="<|start|>assistant",
    answer="<|channel|>final<|message|>$answer<|return|>",
    preamble="<|channel|>commentary<|message|>$answer<|end|><|start|>assistant",
    name=_ANY_NAME,
)
_N = styles.MINIMAX_NAMESPACE

# Detection takes the first that fits, so a format comes before any that would read a part of its calls.
FORMATS = {
    "hermes": CallFormat(calls=(f"<tool_call>~{_json_call()}~</tool_call>",)),
    "mistral": CallFormat(
        open="[TOOL_CALLS]~[~", calls=(_json_call(last='(,~"id"~:~"$id"~)'),), separator="~,~", close="~]", id=_NINE
    ),
    "mistral_v11": CallFormat(calls=("[TOOL_CALLS]$name([CALL_ID]$id)[ARGS]~$arguments",), id=_NINE, name=_ANY_NAME),
    "deepseek_r1": replace(
        _DEEPSEEK,
        calls=("<｜tool▁call▁begin｜>function<｜tool▁sep｜>$name\n```json\n$arguments\n```<｜tool▁call▁end｜>",),
    ),
    "deepseek_v3_1": _DEEPSEEK,
    "kimi": CallFormat(
        open="<|tool_calls_section_begin|>~",
        calls=("<|tool_call_begin|>functions.$name:$id<|tool_call_argument_begin|>$arguments<|tool_call_end|>",),
        close="~<|tool_calls_section_end|>",
        id=_COUNT,
        id_prefix="functions.$name:",
        name=_ANY_NAME,
    ),
    "harmony": _HARMONY,
    "llm_jp": replace(
        _HARMONY,
        calls=(" to=functions.$name<|channel|>commentary <|constrain|> json<|message|>$arguments",),
        separator="<|end|><|start|>assistant",
        close="<|call|>",
    ),
    "cohere_command": replace(
        _json_list("<|START_ACTION|>", "<|END_ACTION|>"),
        calls=(_json_call("tool_name", "parameters", first='"tool_call_id"~:~"$id"~,~'),),
        answer="(<|START_RESPONSE|>)(<|START_TEXT|>)$answer(<|END_RESPONSE|>)(<|END_TEXT|>)",
        answer_may_lead=True,
        id=_COUNT,
    ),
    "nemotron_v2": _json_list("<TOOLCALL>", "</TOOLCALL>"),
    "hunyuan_a13b": _json_list("<tool_calls>", "</tool_calls>"),
    "minimax_m1": CallFormat(open="~<tool_calls>\n", calls=(_json_call() + "\n",), separator="", close="</tool_calls>"),
    "apertus": CallFormat(
        open="~<|tools_prefix|>[~", calls=('{~"$name"~:~$arguments~}',), separator="~,~", close="~]~<|tools_suffix|>"
    ),
    "granite_3": _json_list("<|tool_call|>"),
    "granite_20b": CallFormat(calls=(f"<function_call>~{_json_call()}",), end="~"),
    "internlm2": CallFormat(calls=(f"<|action_start|><|plugin|>~{_json_call()}<|action_end|>",), parallel=False),
    "functionary": CallFormat(calls=("<function=$name>$arguments</function>",), telltale="<function="),
    "solar_open": CallFormat(
        open="<|tool_calls|>",
        calls=("<|tool_call:begin|>$id<|tool_call:name|>$name<|tool_call:args|>$arguments<|tool_call:end|>",),
        separator="",
        answer="(<|content|>)$answer(<|end|><|begin|>assistant)",
        answer_may_lead=True,
        end="(<|calls|>)",
        id="[0-9A-Za-z_-]{1,64}",
    ),
    "inkling": CallFormat(
        calls=(
            '(<|message_model|>)$name<|content_invoke_tool_json|>{"name":"$name","args":$arguments}<|end_message|>',
        ),
        separator="",
        answer="(<|message_model|>)<|content_text|>$answer<|end_message|>",
        answer_may_lead=True,
        end="(<|content_model_end_sampling|>)",
        name=r'[^\x00-\x1f<>"\\]',
        sorts_keys=True,
    ),
    "gigachat": CallFormat(calls=(f"<|function_call|>{_json_call()}",), parallel=False),
    "qwen_3_coder": _functions(styles.QWEN),
    "seed_oss": _functions(styles.SEED, "seed:tool_call"),
    "mimo": CallFormat(
        calls=("<tool_call><function=$name>$arguments</function></tool_call>",),
        style=styles.MIMO,
        telltale="<function=",
    ),
    "glm_4_5": CallFormat(open="~", calls=("<tool_call>$name\n$arguments</tool_call>",), end="~", style=styles.GLM),
    "glm_4_7": CallFormat(calls=("<tool_call>$name$arguments</tool_call>",), style=styles.GLM, name=r'[^\s<>"]'),
    "hy_v3": CallFormat(
        open="<tool_calls:opensource>\n",
        calls=("<tool_call:opensource>$name<tool_sep:opensource>\n$arguments</tool_call:opensource>\n",),
        separator="",
        close="</tool_calls:opensource>",
        style=styles.arg_tags("tool_calls", suffix=":opensource"),
    ),
    "k2_horizon": CallFormat(
        open="<ifm|tool_calls>\n",
        calls=("<ifm|tool_call>$name\n$arguments</ifm|tool_call>\n",),
        separator="",
        close="</ifm|tool_calls>",
        style=styles.arg_tags("tool_calls", prefix="ifm|"),
    ),
    "minimax": _invokes(styles.MINIMAX, "minimax:tool_call"),
    "dots": _invokes(styles.DOTS, "dots_function_call"),
    "deepseek_v3_2": _invokes(styles.DEEPSEEK, "｜DSML｜function_calls", "｜DSML｜invoke"),
    "deepseek_v4": _invokes(styles.DEEPSEEK, "｜DSML｜tool_calls", "｜DSML｜invoke"),
    "deepseek_v4_1": _invokes(styles.DEEPSEEK_V4_1, "｜DSML｜ calls", "｜DSML｜ invoke"),
    "kimi_k3": CallFormat(
        open="<|open|>tools<|sep|>",
        calls=('<|open|>call tool="$name" index="$id"<|sep|>$arguments<|close|>call<|sep|>',),
        separator="",
        close="<|close|>tools<|sep|>",
        answer="(<|open|>response<|sep|>)$answer<|close|>response<|sep|>",
        answer_may_lead=True,
        end="(<|close|>message<|sep|>)",
        id=_COUNT,
        style=styles.KIMI_K3,
    ),
    "muse": CallFormat(
        calls=(
            ' to=$name<|message|><atem:function_calls>\n<atem:invoke name="$name">\n'
            "$arguments</atem:invoke>\n</atem:function_calls>",
        ),
        separator="<|eom|><|start|>assistant",
        answer="( to=user)<|message|>$answer",
        end="(<|eot|>)",
        style=styles.MUSE,
    ),
    "minicpm5": CallFormat(
        open="~",
        calls=('<function name="$name">$arguments</function>',),
        style=styles.MINICPM,
        telltale="<function name=",
    ),
    "gemma_4": CallFormat(
        calls=("<|tool_call>call:$name$arguments<tool_call|>",),
        separator="",
        end="(<|tool_response>)",
        style=styles.GEMMA,
        name=r'[^\s<>"{]',
        sorts_keys=True,
    ),
    "functiongemma": CallFormat(
        calls=("<start_function_call>call:$name$arguments<end_function_call>",),
        separator="",
        style=styles.FUNCTIONGEMMA,
        name=r'[^\s<>"{]',
        sorts_keys=True,
    ),
    "minimax_m3": CallFormat(
        open=f"{_N}<tool_call>\n",
        calls=(f'{_N}<invoke name="$name">$arguments{_N}</invoke>\n',),
        separator="",
        close=f"{_N}</tool_call>",
        style=styles.MINIMAX_M3,
    ),
    "cohere": CallFormat(
        open="<cofl:tool_calls>",
        calls=('<cofl:tool_call id="$id" name="$name">$arguments</cofl:tool_call>',),
        close="</cofl:tool_calls>",
        id=_COUNT,
        style=styles.COFL,
    ),
    "lfm2": _pythonic(styles.LFM, "<|tool_call_start|>", "<|tool_call_end|>"),
    "pythonic": replace(
        _pythonic(styles.PYTHONIC, "(<|python_start|>)", "(<|python_end|>)"),
        paired=True,
        telltale=r"\[$name\(",
    ),
    "llama": CallFormat(
        calls=("(<|python_tag|>~)" + _json_call("name", "parameters", first='("type"~:~"function"~,~)'),),
        separator="~(;~)",
        bare_keys=("name", "parameters"),
    ),
    "xlam": CallFormat(open="[~", calls=(_json_call(),), separator="~,~", close="~]", bare_keys=("name", "arguments")),
}
_ALIASES = {"qwen": "hermes", "qwen_3": "hermes", "exaone": "hermes", "qwen_3_5": "qwen_3_coder"}
FORMATS |= {alias: FORMATS[name] for alias, name in _ALIASES.items()}


def call_format(name: str) -> CallFormat:
    if isinstance(name, str) and name in FORMATS:
        return FORMATS[name]
    raise GrammarError(
        f"there is no tool format {name!r}; choose from {', '.join(FORMATS)}, or call detect_tool_format(model)"
    )
