"""What `Grammar.explain` returns."""

from dataclasses import dataclass, field
from typing import TYPE_CHECKING

from structout.inspection import markup
from structout.inspection.wording import quoted, visible

if TYPE_CHECKING:
    from rich.text import Text

_BEFORE, _AFTER = 48, 24
_HTML_BEFORE, _HTML_AFTER = 400, 160
_LINES_BEFORE = 7


@dataclass(frozen=True)
class Explanation:
    """Where a text leaves a grammar. It is true if the text matches; `offset` is then its length."""

    text: str = field(repr=False)
    offset: int
    """The index of the first character that is not allowed; the length of a text that is only unfinished."""
    expected: str | None = None
    """What the grammar allows there, in words. None if the text matches."""
    pointer: str | None = None
    """The JSON pointer of the value at fault, or of the container that lacks something. None outside of JSON."""
    hint: str | None = None
    """Advice, where there is some: that a key is only out of order, say."""
    _token: str = field(default="", repr=False)
    """The whole string, number or keyword that `offset` lies in."""

    def __bool__(self) -> bool:
        return self.expected is None

    @property
    def line(self) -> int:
        """Counted from 1, as is `column`."""
        return self.text.count("\n", 0, self.offset) + 1

    @property
    def column(self) -> int:
        return self.offset - self.text.rfind("\n", 0, self.offset)

    def __str__(self) -> str:
        return "".join(text for text, _ in self._spans())

    def __rich__(self) -> "Text":
        from rich.text import Text

        return Text.assemble(*self._spans())

    def _spans(self) -> list[tuple[str, str]]:
        from rich.cells import cell_len

        if self:
            return [("The text matches.", "green")]
        before = visible(markup.tail(self.text[self.offset - self.column + 1 : self.offset], _BEFORE))
        found = visible(self.text[self.offset : self.offset + 1])
        after = visible(markup.head(self.text[self.offset :].partition("\n")[0][1:], _AFTER))
        return [
            (f"{self._where()}: ", "bold"),
            (f"expected {self.expected}, {self._found()}\n  {before}", ""),
            (found, "bold red"),
            (f"{after}\n  {' ' * cell_len(before)}", ""),
            ("^", "bold red"),
            (f"\n{self.hint}" if self.hint else "", "cyan"),
        ]

    def _where(self) -> str:
        place = f"line {self.line}, column {self.column}"
        return f"{place}, at {visible(markup.tail(self.pointer, 2 * _BEFORE))}" if self.pointer else place

    def _found(self) -> str:
        if self.offset == len(self.text):
            return "but the text ends"
        return f"but found {visible(markup.head(self._token, _BEFORE)) or quoted(self.text[self.offset])}"

    def _repr_html_(self) -> str:
        if self:
            heading = markup.heading(markup.badge("matches", markup.GREEN))
            return markup.card(heading, markup.block(markup.head(self.text, _HTML_BEFORE)))
        # Few enough lines that the mark is in view.
        before = markup.tail(self.text[: self.offset], _HTML_BEFORE)
        before = markup.tail(before, len("\n".join(before.split("\n")[-_LINES_BEFORE:])) + 1)
        rest = self.text[self.offset :]
        return markup.card(
            markup.heading(markup.badge("does not match" if rest else "unfinished", markup.RED), self._where()),
            markup.block(
                before,
                markup.mark(visible(rest[:1]) or " "),
                markup.faint(rest[:1] * rest.startswith("\n") + markup.head(rest[1:], _HTML_AFTER)),
            ),
            markup.line("Expected ", markup.strong(self.expected or ""), f", {self._found()}."),
            markup.line(markup.faint(self.hint)) if self.hint else "",
        )
