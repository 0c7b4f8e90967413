"""The page that sets the providers' bills beside the ledger, and the forms that bring bills in."""

from datetime import date
from typing import Annotated, Any

from fastapi import APIRouter, Form, Request, Response
from fastapi.concurrency import run_in_threadpool
from fastapi.responses import RedirectResponse
from msgspec.structs import replace
from starlette.datastructures import FormData, UploadFile
from starlette.requests import ClientDisconnect

from aisoc_cost.admin import tenants
from aisoc_cost.bills import accounts, causes
from aisoc_cost.bills.files import read_stream
from aisoc_cost.bills.lines import MAX_FILE_BYTES
from aisoc_cost.bills.reconcile import reconcile
from aisoc_cost.bills.storing import store
from aisoc_cost.cost import clock
from aisoc_cost.cost.period import PeriodRequest
from aisoc_cost.errors import NotFound, TooLarge, UserError
from aisoc_cost.ledger.keys import Scope
from aisoc_cost.ledger.principal import Principal
from aisoc_cost.ledger.tenants import EVERY_TENANT
from aisoc_cost.server.console.access import Operator, WideEditor, WideViewer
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
GAPS_SHOWN = 10

router = APIRouter(prefix=PATH)


@router.get("")
def reconciliation(
    request: Request,
    who: WideViewer,
    app: CurrentApp,
    asked: LongPeriodParameters,
    account: str | None = None,
    provider: str | None = None,
    day: date | None = None,
) -> Response:
    # Another page's time zone may come along with its period, and bills are always by UTC day.
    return _page(request, who, app, account, replace(asked, time_zone=None), (provider, day) if day else None)


def _page(
    request: Request,
    who: Principal,
    app: AppState,
    account: str | None,
    asked: PeriodRequest,
    chosen: tuple[str | None, date] | None = None,
    status: int = 200,
    **values: Any,
) -> Response:
    values = {"problem": None, "stored": None, "typed": {}, "found": None, "account": account} | values
    if who.is_operator:
        values |= {"accounts": accounts.listed(who), "tenants": tenants.names(who)}
    if Scope.READ not in who.scopes or (account is None and who.reach is EVERY_TENANT):
        return render(request, "reconciliation.html", status, **values)
    found = reconcile(who, account, asked, app.filer.self_hosted)
    focus = next(iter(found.gaps), None)
    if chosen:
        billed = (row for row in found.days if row.billed is not None)
        if not (focus := next((row for row in billed if (row.provider, clock.to_date(row.day)) == chosen), None)):
            raise NotFound("This period holds no bill from that provider for that day.")
    shown = asked if asked.given("UTC") else PeriodRequest(first=found.period.first, last=found.period.last)
    values |= {"found": found, "focus": focus, "others": [gap for gap in found.gaps if gap is not focus][:GAPS_SHOWN]}
    return render(request, "reconciliation.html", status, view=View(who.reach, "UTC", shown), words=causes, **values)


@router.post("/upload")
async def upload(request: Request, who: WideEditor, app: CurrentApp, account: str | None = None) -> Response:
    await run_in_threadpool(accounts.owner_for, who, account)
    if "transfer-encoding" in request.headers or int(request.headers.get("content-length", 0)) > MAX_FILE_BYTES:
        raise TooLarge("An upload must state its size, of at most 100 MB. Export fewer days at a time.")
    try:
        async with request.form(max_files=100, max_fields=10, max_part_size=1_000) as form:
            return await run_in_threadpool(_store, request, who, app, account, form)
    except ClientDisconnect:
        raise UserError("The upload ended early.") from None


def _store(request: Request, who: Principal, app: AppState, account: str | None, form: FormData) -> Response:
    typed = {name: text for name, text in form.items() if isinstance(text, str) and text}
    files = [(file.filename, file.file) for file in form.getlist("files") if isinstance(file, UploadFile)]
    try:
        if not any(name for name, _ in files):
            raise UserError("Choose a file to upload.")
        order = typed.get("date_order")
        found = [(repr(name), bill) for name, file in files for bill in read_stream(file, str(name), order)]
        stored = store(who, account, found, overwrite="overwrite" in typed)
    except UserError as error:
        return _page(request, who, app, account, PeriodRequest(), None, error.status, problem=str(error), typed=typed)
    days = PeriodRequest(first=stored.period.first, last=stored.period.last) if stored.period else PeriodRequest()
    return _page(request, who, app, account, days, stored=stored)


@router.post("/accounts")
def share(
    request: Request,
    who: Operator,
    app: CurrentApp,
    name: Text = "",
    members: Annotated[list[str] | None, Form()] = None,
) -> Response:
    try:
        account = accounts.share(who, name.strip(), members or ())
    except UserError as error:
        typed = {"name": name, "members": members or ()}
        return _page(request, who, app, None, PeriodRequest(), None, error.status, problem=str(error), typed=typed)
    return RedirectResponse(link(PATH, account=account.name, tenant=None), 303)


@router.post("/accounts/remove")
def remove_account(request: Request, who: Operator, name: Text, confirmed: Confirmed = False) -> Response:
    if not confirmed:
        consequence = "Its bills are deleted with it. No call changes."
        return confirm(request, f"Remove the account {name}?", consequence, "Remove", link(PATH), {"name": name})
    accounts.remove(who, name)
    return RedirectResponse(link(PATH), 303)
