"""A page is a list of plain blocks, each of which can be written as text and as HTML.

Blocks hold plain strings and escape them when written, so a user's label is never markup.
"""

import textwrap
from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass
from html import escape
from typing import Literal, Protocol

type Tone = Literal["good", "caution", "bad"]

WIDTH = 96
SCROLL_PAST_ROWS = 40

# Text inherits its colour and tints are translucent, which suits light and dark pages alike.
STYLE = """
.pmmle { line-height: 1.45; max-width: 60em; }
.pmmle p { margin: .4em 0; }
.pmmle .heading { font-weight: 600; font-size: 1.1em; }
.pmmle .muted { opacity: .75; font-size: .92em; }
.pmmle .banner { padding: .4em .7em; border-left: .3em solid rgb(var(--tone));
  background: rgba(var(--tone), .16); }
.pmmle .good { --tone: 46, 160, 67; }
.pmmle .caution { --tone: 219, 154, 4; }
.pmmle .bad { --tone: 229, 72, 77; }
.pmmle .table { overflow: auto; margin: .5em 0; }
.pmmle .table.long { max-height: 36em; }
.pmmle table { border-collapse: collapse; margin: 0; width: auto; table-layout: auto;
  color: inherit; font-variant-numeric: tabular-nums; }
.pmmle th, .pmmle td { padding: .2em .7em; text-align: right; white-space: pre; }
.pmmle .table .words { text-align: left; }
.pmmle thead th { border-bottom: 1px solid rgba(128, 128, 128, .6); }
.pmmle .long th { position: sticky; top: 0; background: var(--jp-layout-color0, Canvas); }
.pmmle .table tbody tr { background: none; }
.pmmle .table tbody tr:nth-child(even) { background: rgba(128, 128, 128, .09); }
.pmmle .table tbody tr.caution:nth-child(n) { background: rgba(var(--tone), .2); }
"""


class PagePart(Protocol):
    """One part of a page."""

    def as_text(self) -> str: ...

    def as_html(self) -> str: ...


@dataclass(frozen=True)
class Text:
    """A paragraph."""

    text: str
    style: Literal["plain", "heading", "muted"] = "plain"

    def as_text(self) -> str:
        return _wrapped(self.text)

    def as_html(self) -> str:
        return f'<p class="{self.style}">{_escaped(self.text)}</p>'


@dataclass(frozen=True)
class Banner:
    """A verdict. Its words say all that its colour does."""

    text: str
    tone: Tone

    def as_text(self) -> str:
        return _wrapped(self.text)

    def as_html(self) -> str:
        return f'<p class="banner {self.tone}">{_escaped(self.text)}</p>'


@dataclass(frozen=True)
class TextTable:
    """Rows of finished cells.

    Attributes
    ----------
    words : positions
        The columns that align left. The others hold numbers.
    flagged : positions
        The rows to tint. One of their cells should say why.
    """

    header: Sequence[str]
    rows: Sequence[Sequence[str]]
    words: Collection[int] = (0,)
    flagged: Collection[int] = ()

    def as_text(self) -> str:
        from rich.cells import cell_len

        lines = [[printable(cell) for cell in row] for row in (self.header, *self.rows)]
        widths = [max(map(cell_len, column)) for column in zip(*lines, strict=True)]

        def padded(column: int, cell: str) -> str:
            gap = " " * (widths[column] - cell_len(cell))
            return cell + gap if column in self.words else gap + cell

        body = ["  ".join(padded(*cell) for cell in enumerate(line)).rstrip() for line in lines]
        return "\n".join(["", *body, ""])

    def as_html(self) -> str:
        flagged = set(self.flagged)
        body = "".join(
            self._html_row(row, "td", position in flagged) for position, row in enumerate(self.rows)
        )
        size = " long" if len(self.rows) > SCROLL_PAST_ROWS else ""
        return (
            f'<div class="table{size}"><table><thead>{self._html_row(self.header, "th")}</thead>'
            f"<tbody>{body}</tbody></table></div>"
        )

    def _html_row(self, row: Sequence[str], tag: str, flagged: bool = False) -> str:
        cells = "".join(
            f"<{tag}{' class="words"' if column in self.words else ''}>{_escaped(cell)}</{tag}>"
            for column, cell in enumerate(row)
        )
        return f"<tr{' class="caution"' if flagged else ''}>{cells}</tr>\n"


def as_text(blocks: Iterable[PagePart]) -> str:
    """Write a page for a terminal."""
    return "\n".join(block.as_text() for block in blocks).strip("\n")


def as_html(blocks: Iterable[PagePart]) -> str:
    """Write a page as an HTML fragment that carries its own style."""
    body = "\n".join(block.as_html() for block in blocks)
    # Notebooks would otherwise typeset whatever stands between two dollar signs.
    return f'<div class="pmmle tex2jax_ignore mathjax_ignore"><style>{STYLE}</style>\n{body}</div>'


def printable(text: object) -> str:
    """Spell out line breaks and terminal escapes, which would otherwise act on the display."""
    return "".join(char if char.isprintable() else repr(char)[1:-1] for char in str(text))


def _escaped(text: str) -> str:
    # JupyterLab finds formulas within one element's text, whatever the classes around it.
    return escape(printable(text)).replace("$", "<span>$</span>")


def _wrapped(text: str) -> str:
    return textwrap.fill(printable(text), WIDTH, break_long_words=False, break_on_hyphens=False)
