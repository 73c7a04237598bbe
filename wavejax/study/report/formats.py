"""The sections of a report, and their rendering for a terminal, Markdown, LaTeX and HTML."""

import base64
import html
import re
import textwrap
import unicodedata
from collections.abc import Callable, Mapping, Sequence
from typing import NamedTuple

import jinja2
from tabulate import tabulate

from wavejax.tasks import Metric

_LEFT_ALIGNED_HEADERS = ("Variant", "Verdict", "Tuned", "Class", "Group", "Values")

_LATEX_ESCAPES = {
    **{character: "\\" + character for character in "&%$#_{}"},
    "\\": r"\textbackslash{}",
    "~": r"\textasciitilde{}",
    "^": r"\textasciicircum{}",
    "<": r"\textless{}",
    ">": r"\textgreater{}",
    "|": r"\textbar{}",
    '"': "''",
    "[": "{[}",
    "*": "{*}",
    "\N{MINUS SIGN}": "$-$",
}

# No class is loaded yet when the file is compiled by itself.
_LATEX_PREAMBLE = r"""% Compile this file, or \input it into a document that loads booktabs.
\ifdefined\section\def\wavejaxend{}\else
\documentclass{article}\usepackage{booktabs}\usepackage[margin=2cm]{geometry}
\def\wavejaxend{\end{document}}\begin{document}
\fi"""


class Column(NamedTuple):
    """A table's column, and the sentence that explains it in the caption."""

    header: str
    cells: list[str]
    note: str = ""


class Section(NamedTuple):
    """A heading, and under it a table, a bulleted list and the names of plots. All are optional."""

    title: str
    columns: Sequence[Column] = ()
    items: Sequence[str] = ()
    plots: Sequence[str] = ()

    @property
    def caption(self) -> str:
        """The notes of its columns."""
        return " ".join(column.note for column in self.columns if column.note)

    def render_table(self, style: str, escape: Callable[[str], str] = str) -> str:
        """Returns its table in one of `tabulate`'s styles, with `escape` applied to all text."""
        columns = ([column.header, *column.cells] for column in self.columns)
        rows = [[escape(_escape_controls(c)) for c in row] for row in zip(*columns, strict=True)]
        alignments = ["left" if header in _LEFT_ALIGNED_HEADERS else "right" for header in rows[0]]
        return tabulate(rows, "firstrow", style, colalign=alignments, disable_numparse=True)


def get_scale(metric: Metric) -> int:
    """Returns the factor between a metric's stored and displayed values."""
    return 100 if metric.unit == "%" else 1


def get_difference_unit(metric: Metric) -> str:
    """Returns the unit of a difference between two values of a metric."""
    return "points" if metric.unit == "%" else metric.unit


def format_heading(text: str, unit: str) -> str:
    """Returns a column or axis heading, such as `Accuracy (%)`."""
    return text[0].upper() + text[1:] + (f" ({unit})" if unit else "")


def format_score(value: float | None, metric: Metric, sign: str = "") -> str:
    """Formats a value of a metric without its unit. `sign` is that of a format specification."""
    return "" if value is None else f"{value * get_scale(metric):{sign}z.{metric.decimals}f}"


def render_text(sections: Sequence[Section], sentences: Sequence[str]) -> str:
    """Returns the sections' tables and then the sentences, for a terminal."""
    tables = [f"{section.title}\n{section.render_table('simple')}" for section in sections]
    return "\n\n".join(tables + [textwrap.fill(_escape_controls(s), 100) for s in sentences])


def render_markdown(
    title: str, finding: str, sections: Sequence[Section], commands: Sequence[str]
) -> str:
    """Returns the report without its plots."""
    blocks = [f"# {_escape_markdown(title)}", _escape_markdown(finding)]
    for section in sections:
        body = [f"- {_escape_markdown(item)}" for item in section.items]
        if section.columns:
            table = section.render_table("pipe", _escape_markdown)
            body += [table, "", _escape_markdown(section.caption)]
        if body:
            blocks += [f"## {section.title}", "\n".join(body).rstrip()]
    if commands:
        blocks += ["## Command", *(f"    {_escape_controls(command)}" for command in commands)]
    return "\n\n".join(blocks) + "\n"


def render_html(images: Mapping[str, bytes], **context: object) -> str:
    """Returns one page with its PNG `images` embedded. `context` fills in `report.html`."""
    loader = jinja2.PackageLoader(__package__, "")
    environment = jinja2.Environment(loader=loader, autoescape=True, trim_blocks=True)
    encoded = {name: base64.b64encode(png).decode() for name, png in images.items()}
    return environment.get_template("report.html").render(images=encoded, **context)


def render_latex(finding: str, sections: Sequence[Section]) -> str:
    """Returns a file of tables that compiles alone, or inside a document with `booktabs`."""
    blocks = [_LATEX_PREAMBLE]
    for index, section in enumerate(sections):
        table = section.render_table("latex_raw", _escape_latex)
        for rule in (r"\toprule", r"\midrule", r"\bottomrule"):
            table = table.replace(r"\hline", rule, 1)
        caption = f"{section.title}. {'' if index else f'{finding} '}{section.caption}"
        blocks += [
            r"\begin{table}[htbp]\centering\footnotesize\setlength{\tabcolsep}{4pt}",
            rf"\caption{{{_escape_latex(caption)}}}\smallskip",
            table + "\n\\end{table}\n",
        ]
    return "\n".join([*blocks, "\\wavejaxend\n"])


def _escape_controls(text: str) -> str:
    """Replaces each non-printable character with its escape sequence."""
    return "".join(c if c.isprintable() else ascii(c)[1:-1] for c in text)


def _escape_markdown(text: str) -> str:
    """Escapes Markdown syntax. A bracket that cannot start a link is left as it is."""
    special = r"[\\`*_|~$]|\](?=[(\[:])|:(?=//)|(?<=www)\.|@"
    return html.escape(re.sub(special, r"\\\g<0>", _escape_controls(text)), quote=False)


def _escape_latex(text: str) -> str:
    """Escapes text so that any LaTeX engine can typeset it."""

    def escape_character(c: str) -> str:
        if c in _LATEX_ESCAPES or c.isascii():
            return _LATEX_ESCAPES.get(c, c)
        letter, *marks = list(unicodedata.normalize("NFD", c))
        if ord(c) < 0x100 and marks:
            return c
        # pdfLaTeX stops at a character that its fonts lack. XeLaTeX and LuaLaTeX do not.
        fallback = letter if letter.isascii() and letter.isalpha() else f"(U+{ord(c):04X})"
        return rf"{{\ifdefined\Umathchar{{}}{c}\else {fallback}\fi}}"

    signed = re.sub(r"(?<![\w.])-(?=\d)", "\N{MINUS SIGN}", _escape_controls(text))
    return "".join(map(escape_character, signed))
