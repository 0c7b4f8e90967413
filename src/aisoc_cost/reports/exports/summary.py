"""The summary of one run, open or closed."""

import msgspec

from aisoc_cost.cost import clock, wording
from aisoc_cost.ledger import runs
from aisoc_cost.ledger.principal import Principal
from aisoc_cost.reports.exports.document import Document, Section
from aisoc_cost.reports.runs import get

MAX_EVENTS = 100
MAX_MODELS = 100


def of(who: Principal, run_id: str) -> Document:
    run = get(who, run_id)
    with who.read_own() as db:
        first_events = runs.events_by_time(db, who.tenant_id, run_id, (-1, -1), MAX_EVENTS, who.only_user)
    totals = run.totals
    facts = {
        "Case": run.case_id,
        "Status": run.status + (", stopped by a cap" if run.deterministic_only else ""),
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
        ["Not measured", *msgspec.structs.astuple(wording.not_measured(totals))],
    ]
    models = [
        [one.model, one.resolved_model or wording.DASH, wording.tokens(one.totals), str(wording.display(one.totals))]
        for one in run.models[:MAX_MODELS]
    ]
    events = [[clock.written(event.at), event.kind, event.agent, event.summary] for event in first_events]
    sections = [
        Section("Run", ["Field", "Value"], [[name, value] for name, value in facts.items() if value], 1),
        Section(
            "LLM cost (USD)", ["State", "Amount", "Basis"], cost, 2, "Measured and estimated money are never added."
        ),
        Section("By model", ["Model", "Resolved to", "Tokens", "Cost"], models, 3, _more(len(run.models), MAX_MODELS)),
        Section("Events", ["Time", "Kind", "Agent", "Summary"], events, 3, _more(run.event_count, MAX_EVENTS)),
    ]
    return Document(f"Investigation {run_id}", [section for section in sections if section.rows])


def _more(count: int, shown: int) -> str:
    return f"The first {shown} of {count:,} are shown." if count > shown else ""
