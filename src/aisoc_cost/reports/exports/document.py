"""A document of tables, as Markdown and as PDF. The text in it is never read as markup."""

import re
from functools import cache
from pathlib import Path
from typing import Any

import msgspec


class Section(msgspec.Struct):
    title: str
    header: list[str]
    rows: list[list[str]]
    wide_column: int
    remark: str = ""
    numbers_from: int | None = None
    """In the PDF, this column and those after it are set to the right."""
    total: list[str] = []
    """A last row, which stands out."""


class Document(msgspec.Struct):
    title: str
    sections: list[Section]
    subtitle: str = ""
    answer: str = ""
    """The one sentence that it is read for."""
    notes: list[str] = []
    """They stand under the answer."""
    sender: str | None = "aisoc-cost"


def markdown(document: Document) -> str:
    lines = [f"# {_literal(document.title)}"]
    for section in document.sections:
        header, *rows = (f"| {' | '.join(map(_literal, row))} |" for row in (section.header, *section.rows))
        lines += ["", f"## {section.title}", "", header, "|" + "---|" * len(section.header), *rows]
        lines += ["", section.remark] if section.remark else []
    return "\n".join(lines) + "\n"


def _literal(text: str) -> str:
    one_line = re.sub(r"[\s\x00-\x1f]+", " ", text).replace("&", "&amp;").replace("<", "&lt;")
    return re.sub(r"[\\`*\[\]|#]|(?<![^\W_])_|_(?![^\W_])|~(?!\$)|:(?=//)", r"\\\g<0>", one_line)


@cache
def _fonts() -> Any:
    import typst

    return typst.Fonts()


def pdf(document: Document) -> bytes:
    """The template takes the document as data, so nothing in it is read as markup."""
    import typst  # A large library, loaded only by those who ask for a PDF.

    template = Path(__file__).with_name("document.typ").read_bytes()
    inputs = {"document": msgspec.json.encode(document).decode()}
    content = typst.compile(template, font_paths=_fonts(), sys_inputs=inputs)
    assert isinstance(content, bytes)
    return content
