"""One HTML file that needs nothing else: its style and its pictures are inside it."""

import base64
import io
from collections.abc import Sequence
from dataclasses import dataclass
from html import escape

import matplotlib.pyplot as plt
from matplotlib.figure import Figure

from pmmle.report.page import PagePart, as_html, printable

DOTS_PER_INCH = 110

_STYLE = """
:root { color-scheme: light dark; }
body { font-family: system-ui, sans-serif; max-width: 68em; margin: 2em auto; padding: 0 1em; }
body .pmmle { max-width: none; }
h1 { font-size: 1.6em; overflow-wrap: anywhere; }
h2 { margin-top: 2.5em; padding-top: .8em; border-top: 1px solid rgba(128, 128, 128, .6); }
.pmmle p { overflow-wrap: anywhere; }
body .pmmle .heading { margin-top: 1.6em; }
body .pmmle td.words { white-space: pre-wrap; }
nav a { margin-right: 1em; display: inline-block; }
figure { margin: .6em 0; }
figure img { max-width: 100%; border-radius: .3em; }
figcaption { opacity: .75; font-size: .92em; }
"""


@dataclass(frozen=True)
class Picture:
    """A plot with a caption that says how to read it."""

    png: bytes
    caption: str

    @classmethod
    def of(cls, figure: Figure, caption: str) -> "Picture":
        """Render `figure` and close it."""
        buffer = io.BytesIO()
        try:
            figure.savefig(buffer, format="png", dpi=DOTS_PER_INCH, facecolor="white")
        finally:
            plt.close(figure)
        return cls(buffer.getvalue(), caption)

    def as_text(self) -> str:
        return self.caption

    def as_html(self) -> str:
        source = f"data:image/png;base64,{base64.b64encode(self.png).decode()}"
        caption = escape(self.caption)
        return (
            f'<figure><img src="{source}" alt="{caption}">'
            f"<figcaption>{caption}</figcaption></figure>"
        )


def document(
    title: str, blocks: Sequence[PagePart], chapters: Sequence[tuple[str, Sequence[PagePart]]] = ()
) -> str:
    """Write a page of `blocks`, followed by any titled `chapters` with links to them."""
    title = escape(printable(title))
    links, bodies = [], []
    for number, (heading, chapter) in enumerate(chapters, start=1):
        heading = escape(printable(heading))
        links.append(f'<a href="#chapter-{number}">{heading}</a>')
        bodies.append(f'<h2 id="chapter-{number}">{heading}</h2>\n{as_html(chapter)}')
    return f"""<!DOCTYPE html>
<html lang="en">
<head>
<meta charset="utf-8">
<meta name="viewport" content="width=device-width, initial-scale=1">
<link rel="icon" href="data:,">
<title>{title}</title>
<style>{_STYLE}</style>
</head>
<body>
<h1>{title}</h1>
{as_html(blocks)}
<nav>{" ".join(links)}</nav>
{"\n".join(bodies)}
</body>
</html>
"""
