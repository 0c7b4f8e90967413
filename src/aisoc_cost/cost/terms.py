"""A tenant's terms, which turn cost in dollars into a charge in its own currency. The arithmetic is exact."""

import math
import re
from collections.abc import Iterable, Mapping, Sequence
from decimal import Decimal
from fractions import Fraction

from msgspec import Struct
from msgspec.structs import replace

from aisoc_cost.cost.money import NANO_PER_USD, NanoUsd
from aisoc_cost.errors import UserError

USD = "USD"
MAX_MARKUP_PERCENT = 10_000

# ISO 4217 as published on 2026-01-01, by the number of decimals.
_CODES = {
    0: "BIF CLP DJF GNF ISK JPY KMF KRW PYG RWF UGX VND VUV XAF XOF XPF",
    2: """AED AFN ALL AMD AOA ARS AUD AWG AZN BAM BBD BDT BMD BND BOB BRL BSD BTN BWP BYN BZD CAD CDF CHF CNY COP CRC
    CUP CVE CZK DKK DOP DZD EGP ERN ETB EUR FJD FKP GBP GEL GHS GIP GMD GTQ GYD HKD HNL HTG HUF IDR ILS INR IRR JMD KES
    KGS KHR KPW KYD KZT LAK LBP LKR LRD LSL MAD MDL MGA MKD MMK MNT MOP MRU MUR MVR MWK MXN MYR MZN NAD NGN NIO NOK NPR
    NZD PAB PEN PGK PHP PKR PLN QAR RON RSD RUB SAR SBD SCR SDG SEK SGD SHP SLE SOS SRD SSP STN SVC SYP SZL THB TJS TMT
    TOP TRY TTD TWD TZS UAH USD UYU UZS VED VES WST XCD XCG YER ZAR ZMW ZWG""",
    3: "BHD IQD JOD KWD LYD OMR TND",
}
DECIMALS = {code: decimals for decimals, codes in _CODES.items() for code in codes.split()}

# What one dollar buys, by currency.
Rates = Mapping[str, Decimal]
NO_RATES: Rates = {}


class Terms(Struct, frozen=True):
    markup_percent: Decimal = Decimal(0)
    currency: str = USD
    charge_estimates: bool = False
    rate: Decimal | None = None
    """What one dollar buys. Only a month's terms have one, and there is no default."""

    def at(self, rates: Rates) -> "Terms":
        return replace(self, rate={**rates, USD: Decimal(1)}.get(self.currency))

    @property
    def markup(self) -> Fraction:
        return Fraction(self.markup_percent) / 100

    @property
    def units_per_nano(self) -> Fraction:
        """The charge for a nano-dollar of cost, in the currency's smallest unit."""
        assert self.rate is not None
        return (1 + self.markup) * Fraction(self.rate) * Fraction(10 ** DECIMALS[self.currency], NANO_PER_USD)

    def margin(self, nano: NanoUsd) -> NanoUsd:
        return rounded(nano * self.markup)

    def __str__(self) -> str:
        estimates = "estimates charged" if self.charge_estimates else "estimates not charged"
        return f"{self.markup_percent:f}% markup, in {self.currency}, {estimates}"


def rounded(exact: Fraction) -> int:
    """Halves go away from zero, so that a credit undoes the charge for the same cost."""
    whole = math.floor(abs(exact) + Fraction(1, 2))
    return -whole if exact < 0 else whole


def apportion(total: int, parts: Sequence[Fraction]) -> list[int]:
    """Round each part up or down so that they add up to `total`. The largest remainders go up."""
    whole = [math.floor(part) for part in parts]
    by_remainder = sorted(range(len(parts)), key=lambda index: float(whole[index] - parts[index]))
    for index in by_remainder[: total - sum(whole)]:
        whole[index] += 1
    return whole


def amount(units: int, currency: str) -> Decimal:
    return Decimal(f"{units}e-{DECIMALS[currency]}")


def parse_currency(text: str) -> str:
    if (code := text.strip().upper()) not in DECIMALS:
        raise UserError(f"{text[:20]!r} is not a currency. Use its ISO code, such as EUR, GBP or JPY.")
    return code


def parse_markup(text: str) -> Decimal:
    found = re.fullmatch(r"\s*\+?(-?[0-9]{1,5}(\.[0-9]{1,6})?)\s*%?\s*", text)
    if not found or not -100 <= Decimal(found[1]) <= MAX_MARKUP_PERCENT:
        rule = f"a percentage from -100 to {MAX_MARKUP_PERCENT}, such as 15 or 12.5"
        raise UserError(f"{text[:20]!r} is not a markup. Write {rule}.")
    return Decimal(found[1])


def parse_rates(given: Iterable[str]) -> Rates:
    """Each is written as `EUR=0.92`."""
    rates: dict[str, Decimal] = {}
    for text in given:
        code, equals, number = (part.strip() for part in text.partition("="))
        if not equals:
            raise UserError(f"{text[:40]!r} is not an exchange rate. Write what one dollar buys, such as EUR=0.92.")
        currency = parse_currency(code)
        if not re.fullmatch(r"[0-9]{0,9}\.?[0-9]{1,12}", number) or not (rate := Decimal(number)):
            rule = "what one dollar buys as a plain number with a point, such as 0.92"
            raise UserError(f"{number[:20]!r} is not a rate for {currency}. Write {rule}.")
        if currency == USD and rate != 1:
            raise UserError("The ledger is in dollars, so USD needs no exchange rate.")
        if rates.setdefault(currency, rate) != rate:
            raise UserError(f"There are two rates for {currency}. Give one.")
    return rates
