"""The page that sets the providers' bills beside the ledger, and the forms that bring bills in."""

from datetime import date
from typing import Annotated, Any

from fastapi import APIRouter, Form, Request, Response
from fastapi.concurrency import run_in_threadpool
from msgspec.structs import replace
from starlette.datastructures import FormData, UploadFile
from starlette.requests import ClientDisconnect

from aisoc_cost.admin import tenants
from aisoc_cost.bills import accounts, causes, storing
from aisoc_cost.bills.files import read_stream
from aisoc_cost.bills.lines import MAX_FILE_BYTES
from aisoc_cost.bills.reconcile import reconcile
from aisoc_cost.cost import clock
from aisoc_cost.cost.period import PeriodRequest
from aisoc_cost.errors import Conflict, NotFound, TooLarge, UserError
from aisoc_cost.ledger.keys import Scope
from aisoc_cost.ledger.principal import Principal
from aisoc_cost.ledger.tenants import EVERY_TENANT
from aisoc_cost.server.console import feedback
from aisoc_cost.server.console.access import Operator, WideAdmin, WideReader
from aisoc_cost.server.console.forms import Confirmed, Text
from aisoc_cost.server.console.links import link
from aisoc_cost.server.console.pages import confirm, render
from aisoc_cost.server.console.views import View
from aisoc_cost.server.dependencies import CurrentApp
from aisoc_cost.server.parameters import LongPeriodParameters
from aisoc_cost.server.state import AppState

PATH = "/costs/reconciliation"
# This route reads its own body, once it has checked the key, and keeps it on disk.
UPLOAD_PATH = f"{PATH}/upload"
GAPS_SHOWN = 5

router = APIRouter(prefix=PATH)


@router.get("")
def reconciliation(
    who: WideReader,
    app: CurrentApp,
    asked: LongPeriodParameters,
    account: str | None = None,
    provider: str | None = None,
    day: date | None = None,
) -> Response:
    # Another page's time zone may come along with its period, and bills are always by UTC day.
    return _page(who, app, account, asked=replace(asked, time_zone=None), chosen=(provider or "", day) if day else None)


def _page(
    who: Principal,
    app: AppState,
    account: str | None,
    error: UserError | None = None,
    asked: PeriodRequest | None = None,
    chosen: tuple[str, date] | None = None,
    **values: Any,
) -> Response:
    asked, values = asked or PeriodRequest(), {"done": None, "found": None, "account": account} | values
    if who.is_operator:
        values |= {"accounts": accounts.listed(who), "tenants": tenants.names(who)}
    if Scope.READ not in who.scopes or (account is None and who.reach is EVERY_TENANT):
        return render("reconciliation.html", error, **values)
    found = reconcile(who, account, asked, app.filer.self_hosted)
    focus = next(iter(found.gaps), None)
    if chosen:
        by_day = {(row.provider, clock.to_date(row.day)): row for row in found.billed_days}
        if not (focus := by_day.get(chosen)):
            raise NotFound("This period holds no bill from that provider for that day.")
    shown = asked if asked.given("UTC") else PeriodRequest(first=found.period.first, last=found.period.last)
    values |= {"found": found, "focus": focus, "others": [gap for gap in found.gaps if gap is not focus][:GAPS_SHOWN]}
    values |= {"view": View(who.reach, "UTC", shown), "words": causes}
    return render("reconciliation.html", error, **values)


@router.post("/upload")
async def upload(request: Request, who: WideAdmin, app: CurrentApp, account: str | None = None) -> Response:
    await run_in_threadpool(accounts.owner_for, who, account)
    if "transfer-encoding" in request.headers or int(request.headers.get("content-length", 0)) > MAX_FILE_BYTES:
        raise TooLarge("An upload must state its size, of at most 100 MB. Export fewer days at a time.")
    try:
        async with request.form(max_files=100, max_fields=10, max_part_size=1_000) as form:
            return await run_in_threadpool(_store, who, app, account, form)
    except ClientDisconnect:
        raise UserError("The upload ended early.") from None


def _store(who: Principal, app: AppState, account: str | None, form: FormData) -> Response:
    typed = {name: text for name, text in form.items() if isinstance(text, str) and text}
    files = [(file.filename, file.file) for file in form.getlist("files") if isinstance(file, UploadFile)]
    try:
        if not any(name for name, _ in files):
            raise UserError("Choose a file to upload.")
        order = typed.get("date_order")
        found = [(repr(name), bill) for name, file in files for bill in read_stream(file, str(name), order)]
        stored = storing.store(who, account, found, overwrite="overwrite" in typed)
    except UserError as error:
        if isinstance(error, storing.WouldReplace):
            error = Conflict(f"{error} To allow that, tick the box and choose the files again.")
        return _page(who, app, account, error, typed=typed)
    days = {"from": stored.period.first, "to": stored.period.last} if stored.period else {}
    *repeats, outcome = stored.notes
    if Scope.READ not in who.scopes:
        return _page(who, app, account, done=outcome)
    return feedback.done(link(PATH, account=account, **days), outcome, " ".join(repeats))


@router.post("/remove")
def remove_bills(
    who: WideAdmin,
    first: Annotated[date, Form()],
    last: Annotated[date, Form()],
    provider: Text = "",
    account: Text = "",
    confirmed: Confirmed = False,
) -> Response:
    period, back = PeriodRequest(first=first, last=last).resolve("UTC"), link(PATH, account=account)
    if not confirmed:
        whose = f"{causes.provider_name(provider)}'s bill" if provider else "every bill"
        fields = {"first": first, "last": last, "provider": provider, "account": account}
        consequence = "No call changes, and a bill can be brought in again."
        return confirm(f"Remove {whose} for {period.label}?", consequence, "Remove", back, **fields)
    return feedback.done(back, storing.remove(who, account or None, period, provider or None))


@router.post("/accounts")
def share(
    who: Operator, app: CurrentApp, name: Text = "", members: Annotated[list[str] | None, Form()] = None
) -> Response:
    try:
        account = accounts.share(who, name.strip(), members or ())
    except UserError as error:
        return _page(who, app, None, error, typed={"name": name, "members": members or ()})
    return feedback.done(link(PATH, account=account.name, tenant=None), "The account is saved.")


@router.post("/accounts/remove")
def remove_account(who: Operator, name: Text, confirmed: Confirmed = False) -> Response:
    if not confirmed:
        consequence = "Its bills are deleted with it. No call changes."
        return confirm(f"Remove the account {name}?", consequence, "Remove", link(PATH), name=name)
    accounts.remove(who, name)
    return feedback.done(link(PATH), "The account is removed.")
