"""Calls as text, to show a model whose chat template cannot write them."""

import json
from collections.abc import Iterable, Mapping
from typing import Any

from structout.tools.formats.declared_types import kind_of_value
from structout.tools.formats.notation import filled
from structout.tools.formats.styles import Style
from structout.tools.formats.table import CallFormat


def write_calls(form: CallFormat, calls: Iterable[Mapping[str, Any]]) -> str:
    """Each call has a `name` and `arguments`, which are a dict or, as in OpenAI's messages, its JSON text."""
    written = []
    for index, call in enumerate(calls):
        value = json.loads(call["arguments"]) if isinstance(call["arguments"], str) else call["arguments"]
        arguments = _members(form.style, form.style.arguments, value) if form.style else _json(value)
        written.append(filled(form.calls[0], name=form.spell(call["name"]), id=str(index), arguments=arguments))
    return filled(form.open) + filled(form.separator).join(written) + filled(form.close)


def _members(style: Style, template: str, value: Any) -> str:
    is_list = isinstance(value, list)
    members = [
        filled(
            style.item if is_list else style.member,
            key=style.spell(str(key)) or str(key),
            type=style.types.get(kind_of_value(member), ""),
            value=style.padding + _value(style, member) + style.padding,
        )
        for key, member in (enumerate(value) if is_list else value.items())
    ]
    return filled(template, members=filled(style.separator).join(members))


def _value(style: Style, value: Any) -> str:
    if style.python_only:
        return repr(value)
    if isinstance(value, str):
        return style.strings[0].open + value + style.strings[0].close
    if style.object and isinstance(value, dict | list):
        return _members(style, style.array if isinstance(value, list) else style.object, value)
    return _json(value)


def _json(value: Any) -> str:
    return json.dumps(value, ensure_ascii=False)
