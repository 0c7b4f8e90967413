"""Money is a whole number of nano-dollars everywhere but on the wire."""

from decimal import Decimal, InvalidOperation

NanoUsd = int
NANO_PER_USD = 10**9

# Far above any real call, and low enough that a ledger's sums stay within 64 bits.
MAX_CALL_USD = 10_000


def to_nano(usd: Decimal | float) -> NanoUsd:
    return round(usd * NANO_PER_USD)


def reported_nano(value: object) -> NanoUsd | None:
    """Read a cost that another program stated. Negative, non-finite and absurd values are no report."""
    if isinstance(value, str):
        try:
            value = float(Decimal(value))
        except (InvalidOperation, ValueError):
            return None
    if (isinstance(value, float) or type(value) is int) and 0 <= value <= MAX_CALL_USD:
        return to_nano(value)
    return None


def to_decimal(nano: NanoUsd) -> Decimal:
    return Decimal(nano).scaleb(-9)


def to_wire(nano: NanoUsd) -> float:
    return nano / NANO_PER_USD
