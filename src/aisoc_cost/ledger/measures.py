"""The SQL for a call's labels and for what it adds to a sum, in whichever table it is found."""

from typing import Any

from sqlalchemy import Dialect, Table, Text, bindparam, case, cast, func, literal, null, select, type_coerce

from aisoc_cost.cost.dimensions import TAG
from aisoc_cost.cost.evidence import Outcome, Source
from aisoc_cost.cost.states import Reason, Rule, State
from aisoc_cost.ledger import buckets
from aisoc_cost.ledger.schema.calls import calls, open_calls
from aisoc_cost.ledger.schema.prices import prices_used
from aisoc_cost.ledger.schema.totals import MISSING_RATES_KEPT, OF_USERS, label_totals
from aisoc_cost.ledger.sql import Condition, Expression, as_jsonb, const

_c = calls.c
_ZERO = const(0)
_measured, _estimated, _unpriced = (_c.state == const(state) for state in State)
_listed = _c.list_nano.is_not(None)


def _when(condition: Condition, value: Expression = _c.call_count) -> Expression:
    return case((condition, value))


# `Totals.of` and `Counted.comparison` define these. `db verify` checks that the SQL agrees.
_OF_A_CALL: dict[str, Expression] = {
    "measured_nano": _when(_measured, _c.cost_nano),
    "measured_count": _when(_measured),
    "estimated_nano": _when(_estimated, _c.cost_nano),
    "estimated_count": _when(_estimated),
    "unpriced_count": _when(_unpriced),
    "own_priced_count": _when(_c.basis == const(Rule.OWN_PRICE)),
    "timed_count": _when(_c.latency_ms.is_not(None)),
    "failed_count": _when(_c.basis == const(Reason.FAILED)),
    "gateway_unpriced_count": _when(
        _unpriced & _c.via_gateway & (_c.outcome == const(Outcome.SUCCESS)) & _c.doubt.is_(None)
    ),
    "floor_count": _when(_c.floor_nano.is_not(None)),
    "run_measured_nano": _when(_measured & _c.run_id.is_not(None), _c.cost_nano),
    "counted_calls": _when(_c.input_tokens.is_not(None)),
    "listed_count": _when(_listed),
    "listed_paid_nano": _when(_listed, _c.cost_nano),
    "listed_tokens": _when(_listed, func.coalesce(_c.input_tokens, _ZERO) + func.coalesce(_c.output_tokens, _ZERO)),
}
_IN_FLIGHT = {"state": State.NOT_MEASURED, "basis": Reason.IN_FLIGHT, "source": "reply"}

PRICE = select(prices_used.c.price).where(prices_used.c.id == _c.price_id).scalar_subquery().label("price")
BUDGETED = case((_c.hosted & (_c.origin > const(Source.IMPORT)), const(1)), else_=_ZERO)
# A call keeps its open row until its hold ends, which may be after it is filed.
NOT_FILED = ~select(_c.id).where(_c.call_id == open_calls.c.call_id, _c.tenant_id == open_calls.c.tenant_id).exists()

_dimension, _users = label_totals.c.dimension, [*map(const, OF_USERS)]
# Which rows of `label_totals` have which widths of bucket.
LABEL_LEVELS = {
    buckets.OF_ALL_CALLS: _dimension == const(""),
    buckets.OF_USERS: _dimension.in_(_users),
    buckets.OF_LABELS: _dimension.not_in([const(""), *_users]),
}


def measure(table: Table, name: str) -> Expression:
    """What a row adds to a field of `Totals` or `Comparison`. Null adds nothing."""
    if table is open_calls:
        return const(int(name == "unpriced_count"))
    return _OF_A_CALL[name] if table is calls and name in _OF_A_CALL else table.c[name]


def is_budgeted(table: Table) -> Condition:
    return (BUDGETED if table is calls else table.c.budgeted) == const(1)


def label(dialect: Dialect, table: Table, dimension: str) -> Expression:
    """A row's value of a dimension. It is null, or in a table of totals empty, if the row has none.

    A tag with no name is the one that the parameter `tag` names.
    """
    if table is open_calls and dimension in _IN_FLIGHT:
        return cast(const(_IN_FLIGHT[dimension]), Text)
    if dimension == "source":
        return case({const(one): const(one.name.lower()) for one in Source}, value=table.c.origin, else_=null())
    if dimension == "reason":
        state, basis = (label(dialect, table, name) for name in ("state", "basis"))
        return _when(state == const(State.NOT_MEASURED), basis)
    if dimension == "missing_rates" and table is calls:
        return _when(func.length(_c.missing_rates) <= const(MISSING_RATES_KEPT), _c.missing_rates)
    if table is label_totals:
        return table.c.value
    if dimension.startswith(TAG):
        name = dimension.removeprefix(TAG)
        return _tag(dialect, table.c.tags, literal(name, Text) if name else bindparam("tag", type_=Text))
    column = "key_id" if dimension == "key" else dimension
    return cast(null(), Text) if table is open_calls and column not in table.c else table.c[column]


def or_empty(name: Expression) -> Expression:
    return func.coalesce(name, const(""))


def matches(dialect: Dialect, table: Table, dimension: str, values: Any, *, or_none: bool) -> Condition:
    """The row has one of the values. With `or_none`, the empty string among them stands for no label."""
    if or_none:
        return or_empty(label(dialect, table, dimension)).in_(values)
    # No rule has a reason's name, and `basis` has an index.
    return label(dialect, table, "basis" if dimension == "reason" else dimension).in_(values)


def _tag(dialect: Dialect, tags: Expression, name: Expression) -> Expression:
    if dialect.name == "sqlite":
        return type_coerce(func.json_extract(tags, const('$."') + name + const('"')), Text)
    return as_jsonb(dialect, tags).op("->>", return_type=Text)(cast(name, Text)).collate("C")
