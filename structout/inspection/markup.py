"""The pieces of every HTML view. A plain `str` is text and is escaped; only `Html` is not.

Styles are inline, so none can leak. Text inherits the page's colour and tints are translucent, so any theme will do.
"""

from html import escape

from structout.inspection.wording import visible

GREEN, RED, AMBER, BLUE, GREY = "46,160,67", "248,81,73", "210,153,34", "56,139,253", "128,128,128"
_MONO = "font-family:ui-monospace,Menlo,Consolas,monospace;font-size:.93em;white-space:pre-wrap;overflow-wrap:anywhere"


class Html(str):
    """Markup that is safe as it is."""


def _element(tag: str, style: str, *content: str) -> Html:
    inner = (part if isinstance(part, Html) else _escaped(part) for part in content)
    return Html(f'<{tag} style="{style}">{"".join(inner)}</{tag}>')


def _escaped(text: str) -> str:
    return escape("\n".join(map(visible, text.split("\n"))))


def card(*content: str) -> str:
    style = f"border:1px solid rgba({GREY},.35);border-radius:8px;padding:10px 14px;max-width:56em;line-height:1.5"
    # These classes keep MathJax from taking what lies between two dollar signs for a formula.
    return f'<div class="tex2jax_ignore mathjax_ignore">{_element("div", style, *content)}</div>'


def heading(title: str, *notes: str) -> Html:
    spaced = (_element("span", "margin-left:.7em", faint(note) if type(note) is str else note) for note in notes)
    return line(strong(title), *spaced)


def section(title: str, *content: str) -> Html:
    label = _element("div", "font-size:.88em;font-weight:600;opacity:.7", title)
    return _element("div", "margin-top:10px", label, *content)


def folded(label: str, *content: str) -> Html:
    return _element("details", "margin:2px 0", _element("summary", "cursor:pointer;opacity:.7", label), *content)


def line(*content: str) -> Html:
    return _element("div", "margin:2px 0;overflow-wrap:anywhere", *content)


def block(*content: str) -> Html:
    box = "border-radius:6px;padding:7px 10px;margin:6px 0;max-height:20em;overflow:auto"
    return _element("div", f"{_MONO};{box};background:rgba({GREY},.12)", *content)


def row(name: str, *content: str, indent: int = 0) -> Html:
    left = _element("div", f"flex:0 0 30%;box-sizing:border-box;padding:0 1em 0 {1.2 * indent:.1f}em", name)
    right = _element("div", "flex:1;min-width:0;overflow-wrap:anywhere", *content)
    return _element("div", f"display:flex;padding:2px 0;border-bottom:1px solid rgba({GREY},.18)", left, right)


def badge(text: str, colour: str) -> Html:
    tint = f"background:rgba({colour},.18);border:1px solid rgba({colour},.6)"
    return _element("span", f"{tint};border-radius:1em;padding:1px 9px;font-size:.88em;white-space:nowrap", text)


def chip(text: str, colour: str) -> Html:
    box = "display:inline-block;border-radius:4px;padding:0 5px;margin:2px 4px 2px 0"
    return _element("span", f"{_MONO};{box};background:rgba({colour},.18)", text)


def mark(text: str) -> Html:
    return _element("span", f"background:rgba({RED},.35);border-bottom:2px solid rgb({RED});font-weight:700", text)


def code(text: str) -> Html:
    return _element("span", _MONO, text)


def strong(text: str) -> Html:
    return _element("span", "font-weight:600", text)


def faint(text: str) -> Html:
    return _element("span", "opacity:.7", text)


def head(text: str, length: int) -> str:
    return text if len(text) <= length else text[:length] + "…"


def tail(text: str, length: int) -> str:
    return text if len(text) <= length else "…" + text[-length:]
