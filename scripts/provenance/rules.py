"""The rules. A check yields an item for each thing that it inspects, at fault or not."""

from collections.abc import Callable, Iterator

from provenance import columns, headers, money_fields, prices, printing
from provenance.source import Item, Source

CHECKS: dict[str, Callable[[Source], Iterator[Item]]] = {
    "wire/money-has-qualifier": money_fields.money_has_qualifier,
    "wire/qualifier-has-money": money_fields.qualifier_has_money,
    "columns/written-is-migrated": columns.written_is_migrated,
    "columns/migrated-is-written": columns.migrated_is_written,
    "prices/no-fallback-rate": prices.no_fallback_rate,
    "prices/unknown-gets-none": prices.unknown_gets_none,
    "aliases/none-is-a-key": prices.no_alias_is_a_key,
    "aliases/each-is-refused": prices.each_alias_is_refused,
    "headers/totals-are-read": headers.totals_are_read,
    "headers/others-are-not": headers.others_are_not,
    "printing/only-through-formatter": printing.only_through_formatter,
    "printing/formatter-consults-count": printing.formatter_consults_count,
}


def faults(name: str, items: list[Item]) -> list[str]:
    if not items:
        code = CHECKS[name].__code__
        return [f"{code.co_filename}:{code.co_firstlineno}: {name}: found nothing to inspect"]
    return [f"{place.path}:{place.line}: {name}: {fault}" for place, fault in sorted({one for one in items if one[1]})]
