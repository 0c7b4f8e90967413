"""A page of OpenAI's or Anthropic's cost report, in JSON."""

from datetime import datetime
from decimal import Decimal
from typing import Annotated

import msgspec
from msgspec import UNSET, Struct, UnsetType

from aisoc_cost.bills.lines import ANTHROPIC, OPENAI, USAGE_EXPORT, billing_day, charge
from aisoc_cost.cost import clock
from aisoc_cost.errors import UserError
from aisoc_cost.ledger.bills import Bill


class _Dollars(Struct):
    value: Decimal
    currency: str | None = None


class _Result(Struct):
    amount: _Dollars | Decimal | UnsetType | None = UNSET
    """OpenAI gives an object in dollars, and Anthropic a number of cents."""
    currency: str | None = None
    model: str | None = None
    line_item: str | None = None
    description: str | None = None


class _Bucket(Struct):
    results: list[_Result] | None = None
    start_time: Annotated[int, msgspec.Meta(ge=0, le=10**11)] | None = None
    starting_at: datetime | None = None
    request_id: str | None = None

    def bill(self) -> Bill:
        if self.request_id:
            raise UserError("it is a gateway's spend log, not a provider's bill. Use `aisoc-cost import litellm`.")
        start = self.starting_at if self.start_time is None else clock.to_datetime(self.start_time * clock.SECOND)
        if start is None or self.results is None:
            raise UserError("an item of `data` lacks its start or its `results`. Save the cost report again.")
        bill = Bill(ANTHROPIC if self.start_time is None else OPENAI, billing_day(start), {})
        for result in self.results:
            amount, item = result.amount, result.line_item or result.description or ""
            if amount is UNSET:
                raise UserError(f"a result has no `amount`, so {USAGE_EXPORT}")
            if isinstance(amount, _Dollars) and bill.provider == OPENAI:
                charge(bill, amount.value, amount.currency, result.model, item)
            elif isinstance(amount, Decimal) and bill.provider == ANTHROPIC:
                charge(bill, amount, result.currency, result.model, item, per_usd=100)
            elif amount is not None or bill.provider == ANTHROPIC:
                raise UserError(f"an `amount` is not as {bill.provider} writes it. Save the cost report again.")
        return bill


class Page(Struct):
    data: list[_Bucket]
    has_more: bool = False
    next_page: str | None = None

    def bills(self) -> list[Bill]:
        return [bucket.bill() for bucket in self.data]


def read_pages(text: str) -> list[Page]:
    """One page, or a list of them."""
    try:
        pages: Page | list[Page] = msgspec.json.decode(text, type=Page | list[Page])
    except (ValueError, ArithmeticError, RecursionError) as error:
        raise UserError(f"it is not a cost report ({error}). Save the provider's reply whole and unchanged.") from None
    return pages if isinstance(pages, list) else [pages]
