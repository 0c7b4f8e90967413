"""An own price names the unit of each kind that we do not know. Every rate comes to what it did before."""

import json
from decimal import Decimal
from typing import Any

import sqlalchemy as sa
from alembic import op

revision = "0014"
down_revision = "0013"

_KNOWN = """input output cache_read cache_write
    input_audio input_image input_video output_audio output_image output_video
    cache_audio_read cache_image_read cache_write_1h cache_write_12h input_characters audio_seconds generated_images
    output_images web_searches web_search_previews web_pages storage_searches grounded_prompts maps_prompts
    code_sessions server_tools search_units requests"""
# These were priced by the thousand seconds and by the million images, and now are by the hour and by the thousand.
_SCALED = {"audio_seconds": Decimal("3.6"), "output_images": Decimal("0.001")}


def upgrade() -> None:
    op.add_column("own_prices", sa.Column("units", sa.Text(), nullable=False, server_default=sa.text("'{}'")))
    db = op.get_bind()
    for stored in db.scalars(sa.text("SELECT rates FROM own_prices GROUP BY rates")).all():
        rates = _rescaled(json.loads(stored))
        db.execute(
            sa.text("UPDATE own_prices SET units = :units WHERE rates = :stored"),
            {"units": json.dumps(_units(rates)), "stored": stored},
        )
        if not _SCALED.keys().isdisjoint(rates):
            # With the spaces that `json` writes, the new text is unlike any that is still to be changed.
            query = sa.text("UPDATE own_prices SET rates = :rates WHERE rates = :stored")
            db.execute(query, {"rates": json.dumps(rates), "stored": stored})
    for row in db.execute(sa.text("SELECT id, price FROM prices_used WHERE price LIKE '%operator%'")).all():
        query = sa.text("UPDATE prices_used SET price = :price WHERE id = :id")
        if (price := _with_units(json.loads(row.price))) != json.loads(row.price):
            db.execute(query, {"price": json.dumps(price), "id": row.id})


def _rescaled(rates: dict[str, str]) -> dict[str, str]:
    return rates | {kind: str(Decimal(rates[kind]) * factor) for kind, factor in _SCALED.items() if kind in rates}


def _units(rates: dict[str, str]) -> dict[str, str]:
    """As they were told from the names."""
    unknown = (kind for kind in rates if kind not in _KNOWN.split())
    return {
        kind: "tokens" if kind.startswith(("input", "output", "cache")) or kind.endswith("tokens") else "uses"
        for kind in unknown
    }


def _with_units(price: dict[str, Any]) -> dict[str, Any]:
    rates = _rescaled(dict(price["rates"]))
    changes = {"rates": rates, "units": _units(rates)}
    steps = {"steps": [_with_units(step) for step in price["steps"]]} if price.get("steps") else {}
    return price | steps | {name: list(map(list, by_kind.items())) for name, by_kind in changes.items() if by_kind}
