"""Two tools, and calls as each family's chat template writes them."""

import json
import re

from structout.tools.formats.table import FORMATS

WEATHER = {
    "type": "object",
    "properties": {"city": {"type": "string"}, "days": {"type": "integer", "minimum": 1}},
    "required": ["city"],
    "additionalProperties": False,
}
TOOLS = [
    {"type": "function", "function": {"name": "weather", "description": "The forecast.", "parameters": WEATHER}},
    {"type": "function", "function": {"name": "ping"}},
]

_HERMES = ("", '<tool_call>\n{"name": QUOTED, "arguments": VALUE}\n</tool_call>', "\n", "")
_LAYOUTS = {
    "hermes": _HERMES,
    "qwen": _HERMES,
    "qwen_3": _HERMES,
    "exaone": ("", '<tool_call>{"name": QUOTED, "arguments": VALUE}</tool_call>', "", ""),
    "llama": ("", '{"name": QUOTED, "parameters": VALUE}', "; ", ""),
    "mistral": ("[TOOL_CALLS] [", '{"name": QUOTED, "arguments": VALUE, "id": "abcDEF123"}', ", ", "]"),
    "mistral_v11": ("", "[TOOL_CALLS]BARE[ARGS]VALUE", "", ""),
    "deepseek_r1": (
        "<｜tool▁calls▁begin｜>",
        "<｜tool▁call▁begin｜>function<｜tool▁sep｜>BARE\n```json\nVALUE\n```<｜tool▁call▁end｜>",
        "\n",
        "<｜tool▁calls▁end｜>",
    ),
    "deepseek_v3_1": (
        "<｜tool▁calls▁begin｜>",
        "<｜tool▁call▁begin｜>BARE<｜tool▁sep｜>VALUE<｜tool▁call▁end｜>",
        "",
        "<｜tool▁calls▁end｜>",
    ),
    "kimi": (
        "<|tool_calls_section_begin|>",
        "<|tool_call_begin|>functions.BARE:0<|tool_call_argument_begin|>VALUE<|tool_call_end|>",
        "",
        "<|tool_calls_section_end|>",
    ),
    "harmony": (
        "",
        "<|channel|>commentary to=functions.BARE<|constrain|>json<|message|>VALUE<|call|>",
        "<|start|>assistant",
        "",
    ),
}


JSON_FORMATS = sorted(_LAYOUTS)


def written(format, calls):
    """`calls` are pairs of a name and arguments."""
    opening, layout, separator, closing = _LAYOUTS[format]

    def one(name, arguments):
        values = {"BARE": name, "QUOTED": json.dumps(name, ensure_ascii=False)}
        values["VALUE"] = json.dumps(arguments, ensure_ascii=False)
        return re.sub("BARE|QUOTED|VALUE", lambda blank: values[blank[0]], layout)

    return opening + separator.join(one(*call) for call in calls) + closing


def marked(text, format):
    """The text with each of the format's markers as `«marker»`."""
    return re.sub("|".join(map(re.escape, FORMATS[format].markers)), r"«\g<0>»", text)
