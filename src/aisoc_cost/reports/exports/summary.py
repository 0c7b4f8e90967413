"""The summary of one run, open or closed, as Markdown and as PDF."""

import re
from functools import cache
from pathlib import Path
from typing import Any

import msgspec
from sqlalchemy import Connection

from aisoc_cost.cost import clock, wording
from aisoc_cost.ledger import runs

MAX_EVENTS = 100
MAX_MODELS = 100


class Section(msgspec.Struct):
    title: str
    header: list[str]
    rows: list[list[str]]
    wide_column: int
    remark: str = ""
    numbers_from: int | None = None
    """In the PDF, this column and those after it are set to the right."""


class Summary(msgspec.Struct):
    title: str
    sections: list[Section]
    subtitle: str = ""


def read(db: Connection, tenant_id: int, run_id: str) -> Summary:
    run = runs.get(db, tenant_id, run_id)
    totals = run.totals
    facts = {
        "Case": run.case_id,
        "Status": run.status + (", left deterministic-only" if run.deterministic_only else ""),
        "Verdict": run.verdict,
        "Started": clock.written(run.started_at),
        "Finished": run.completed_at and clock.written(run.completed_at),
        "Alert": run.alert_summary,
        "Note": run.note,
        "Error": run.error,
    }
    cost = [
        ["Measured", *msgspec.structs.astuple(wording.measured(totals))],
        ["Estimated", *msgspec.structs.astuple(wording.estimated(totals))],
        ["Not measured", *msgspec.structs.astuple(wording.unpriced(totals))],
    ]
    models = [
        [one.model, one.resolved_model or wording.DASH, wording.tokens(one.totals), str(wording.display(one.totals))]
        for one in run.models[:MAX_MODELS]
    ]
    events = [
        [clock.written(event.at), event.kind, event.agent, event.summary]
        for event in runs.events_by_time(db, tenant_id, run_id, (-1, -1), MAX_EVENTS)
    ]
    sections = [
        Section("Run", ["Field", "Value"], [[name, value] for name, value in facts.items() if value], 1),
        Section(
            "LLM cost (USD)", ["State", "Amount", "Basis"], cost, 2, "Measured and estimated money are never added."
        ),
        Section("By model", ["Model", "Resolved to", "Tokens", "Cost"], models, 3, _more(len(run.models), MAX_MODELS)),
        Section("Events", ["Time", "Kind", "Agent", "Summary"], events, 3, _more(run.event_count, MAX_EVENTS)),
    ]
    return Summary(f"Investigation {run_id}", [section for section in sections if section.rows])


def _more(count: int, shown: int) -> str:
    return f"The first {shown} of {count:,} are shown." if count > shown else ""


def markdown(summary: Summary) -> str:
    lines = [f"# {_literal(summary.title)}"]
    for section in summary.sections:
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


def pdf(summary: Summary) -> bytes:
    """The template takes the summary as data, so nothing in it is read as markup."""
    import typst  # A large library, loaded only by those who ask for a PDF.

    template = Path(__file__).with_name("summary.typ").read_bytes()
    inputs = {"summary": msgspec.json.encode(summary).decode()}
    document = typst.compile(template, font_paths=_fonts(), sys_inputs=inputs)
    assert isinstance(document, bytes)
    return document
