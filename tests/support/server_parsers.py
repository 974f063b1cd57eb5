"""Whatever `Tools` finishes must come back valid from a server's parser, but for what a model's template writes."""

import json
import re
from typing import NamedTuple

import structout
from structout.tools.formats.table import FORMATS
from tests.support.call_walks import (
    INTEGER,
    PLAIN,
    SERVERS_PARSERS,
    STRING,
    Parsers,
    record,
    tokenizer_for,
    tools_of,
    walk,
)
from tests.support.validation import why_invalid

# vLLM's parser for Cohere needs a package of Cohere's, and the one for Harmony reads gpt-oss's token ids.
PARSERS = SERVERS_PARSERS | {
    "hermes": Parsers("hermes", "hermes"),
    "llama": Parsers("llama3_json", "llama3"),
    "pythonic": Parsers("llama4_pythonic", "pythonic"),
    "lfm2": Parsers("lfm2", "lfm2"),
    "mistral": Parsers("mistral", "mistral"),
    "mistral_v11": Parsers("mistral", "mistral"),
    "harmony": Parsers("", "gpt-oss"),
    "deepseek_r1": Parsers("deepseek_v3", "deepseekv3"),
    "deepseek_v3_1": Parsers("deepseek_v31", "deepseekv31"),
    "kimi": Parsers("kimi_k2", "kimi_k2"),
    "glm_4_5": Parsers("glm45", "glm"),
    "seed_oss": Parsers("seed_oss", ""),
    "dots": Parsers("dots", "dots"),
    "functiongemma": Parsers("functiongemma", ""),
    "apertus": Parsers("apertus", "apertus2509"),
    "cohere_command": Parsers("", "cohere_command4"),
    "gigachat": Parsers("gigachat3", "gigachat3"),
    "granite_3": Parsers("granite", ""),
    "granite_20b": Parsers("granite-20b-fc", ""),
    "hunyuan_a13b": Parsers("hunyuan_a13b", ""),
    "hy_v3": Parsers("hy_v3", "hunyuan"),
    "inkling": Parsers("inkling", "inkling"),
    "internlm2": Parsers("internlm", ""),
    "k2_horizon": Parsers("k2_horizon", "k2_horizon"),
    "minicpm5": Parsers("minicpm5", "minicpm5"),
    "muse": Parsers("muse", "muse"),
    "xlam": Parsers("xlam", ""),
}
ORDINARY = PLAIN | {
    "nullable": record(count={"anyOf": [INTEGER, {"type": "null"}]}, name={"type": ["string", "null"], "maxLength": 5}),
    "rows": record(rows={"type": "array", "maxItems": 2, "items": record(on={"type": "boolean"}, at=INTEGER)}),
    "mapping": record(counts={"type": "object", "additionalProperties": INTEGER}),
    "referred": record(point={"$ref": "#/$defs/Point"}) | {"$defs": {"Point": record(x=INTEGER)}},
    "untyped": record(size={"enum": [1, 2]}),
    "lookalike": record(level=STRING | {"enum": ["none", "null", "10", "true", "[]", " low", "high"]}),
    "negative": record(x={"type": "number", "maximum": -0.5}),
    "mail": record(**{"from": INTEGER, "max-size": INTEGER}),
}


class Misread(NamedTuple):
    """The texts that a template writes, so that `Tools` must allow them, and the formats whose parser fails on them."""

    pattern: str
    vllm: str = ""
    sglang: str = ""


# docs/tools.md lists these.
MISREAD = {
    "the parser does not follow $ref": Misread(
        "referred",
        vllm="qwen_3_coder seed_oss mimo glm_4_5 glm_4_7 hy_v3 k2_horizon minimax minimax_m3 gemma_4",
        sglang="qwen_3_coder mimo hy_v3 minicpm5 minimax minimax_m3",
    ),
    "nor take a type from an enum": Misread("untyped", vllm="hy_v3 dots", sglang="mimo hy_v3 minimax_m3 dots"),
    "nor from a union": Misread("nullable", sglang="mimo hy_v3 minimax_m3"),
    "nor from additionalProperties": Misread("mapping", vllm="gemma_4"),
    "None is read as a string": Misread(
        r"count(?:>\n?|:|:<escape>)None",
        vllm="qwen_3_coder seed_oss gemma_4 functiongemma",
        sglang="qwen_3_coder gemma_4",
    ),
    "so is True": Misread("<escape>(?:True|False)<escape>", vllm="functiongemma"),
    "so are Python's dicts and lists": Misread(
        r"(?:=(?:tags|point|rows|counts)>\n?|<escape>)[\[{][^<]*(?:'|True|False|\\x)", vllm="seed_oss functiongemma"
    ),
    "a string is read as JSON": Misread(
        r'(?:text|short|ab|name|level)(?:">|:<escape>|</arg_key>\s*<arg_value>)'
        r'\s*(?:true|false|null|[-\d.e]+|\[\]|\{\}|".*")\s*<',
        vllm="functiongemma",
        sglang="muse glm_4_5",
    ),
    "or as null": Misread(r">\s*(?i:null)\s*</", vllm="dots", sglang="qwen_3_coder mimo dots"),
    "also if it is none": Misread(r">\s*(?i:null|none|nil)\s*</", sglang="minimax"),
    "a string is stripped": Misread(
        r'(?:(?:short|word|level)"|label)>(?:\s|[^<]*\s(?:</|\]<))',
        vllm="dots",
        sglang="minimax minimax_m3 minicpm5 dots",
    ),
    "a raw string is read as Python's": Misread(r"""\\|='[^']*'[^,)]|="[^"]*"[^,)]""", vllm="lfm2", sglang="lfm2"),
    "a key is no name in Python": Misread(r"mail\(", vllm="pythonic lfm2", sglang="pythonic lfm2"),
    "a negative number is no literal": Misread(r"[=:]\s*-\d", sglang="pythonic"),
    "an id is read as a part of the name": Misread(r"\[CALL_ID\]", vllm="mistral_v11", sglang="mistral_v11"),
    "the channel must come before the name": Misread(" to=functions\\.\\w+<\\|channel", sglang="harmony"),
    "and it must be commentary": Misread(r"analysis to=functions", sglang="harmony"),
    # No template writes this, but xgrammar's tag does, and 0.1.0 allows it.
    "a second call may be lost, or both": Misread(r'(?s)"parameters".*"parameters"', vllm="llama", sglang="llama"),
}
# SGLang takes only one gap after these markers, and 0.1.0 allows any. So the walks are given the one that it takes.
_SGLANGS_GAPS = {"mistral": (r"(?<=^\[TOOL_CALLS\])\s*", " "), "llama": (r"(?<=<\|python_tag\|>)\s*", "")}


def formats_of(host):
    return [format for format, parsers in PARSERS.items() if getattr(parsers, host)]


def check_tools(host, format, parse, walks=6):
    """`parse` gives each call's name and its arguments as JSON."""
    excuses = [case.pattern for case in MISREAD.values() if format in getattr(case, host).split()]
    faults, right = [], 0
    for at, (name, schema) in enumerate(ORDINARY.items()):
        tools = structout.Tools(tools_of({name: schema}), format=format, choice="required", parallel=at % 2 == 0)
        grammar = structout.compile(tools, tokenizer_for(format))
        for text in (walk(grammar, at * walks + seed, slack=30) for seed in range(walks)):
            if host == "sglang" and format in _SGLANGS_GAPS:
                text = re.sub(*_SGLANGS_GAPS[format], text)
            written = tools.parse(text).calls
            if not (fault := _fault(parse, text, written)):
                right += 1
            elif not any(re.search(excuse, text) for excuse in excuses) and not _quotes_a_marker(format, written):
                faults.append((fault, text))
    assert not faults, f"{len(faults)} faults, such as {min(faults, key=lambda fault: len(fault[1]))}"
    assert right >= 3 * walks, "too little is left to check"


def _fault(parse, text, written):
    try:
        calls = parse(text)
    except Exception as error:
        return repr(error)
    if [name for name, _ in calls] != [call.name for call in written]:
        return f"other calls: {calls}"
    return next((f"{value} {why}" for name, value in calls if (why := why_invalid(ORDINARY[name], value))), None)


def _quotes_a_marker(format, calls):
    """Templates do not escape a marker in a JSON string, and most parsers cut the text at markers first."""
    form, arguments = FORMATS[format], json.dumps([call.arguments for call in calls], ensure_ascii=False)
    return form.style is None and any(marker in arguments for marker in form.markers)
