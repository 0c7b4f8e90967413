"""Calls as Parquet files, one for each tenant and UTC day. Only the days that have changed are written again."""

from contextlib import closing
from dataclasses import dataclass, field
from pathlib import Path
from urllib.parse import quote

from aisoc_cost.cost import clock
from aisoc_cost.cost.clock import DAY
from aisoc_cost.errors import UserError
from aisoc_cost.ledger import tenants
from aisoc_cost.ledger.columns import slices
from aisoc_cost.ledger.columns.warehouse import Warehouse
from aisoc_cost.ledger.principal import Principal
from aisoc_cost.ledger.read.query import Query, totals
from aisoc_cost.ledger.tenants import EVERY_TENANT


@dataclass
class Exported:
    written: list[Path] = field(default_factory=list)
    unchanged: int = 0
    behind: list[Path] = field(default_factory=list)
    """These differ from the ledger, which no longer has their calls to write them again from."""


def as_parquet(who: Principal, folder: Path) -> Exported:
    with who.read() as db:
        days = [
            (tenant, day)
            for tenant in tenants.every(db)
            if who.reach in (EVERY_TENANT, tenant.id)
            for day in slices.days(db, tenant.id)
        ]
    done, folder = Exported(), _made(folder.resolve())
    with closing(Warehouse(folder)) as warehouse:
        for tenant, day in days:
            path = (
                _made(folder / f"tenant={quote(tenant.name, safe='')}") / f"{clock.to_date(day.start // DAY)}.parquet"
            )
            if (version := warehouse.version(path)) == day.version:
                done.unchanged += 1
                continue
            # The day may have changed again by now. The file then has the older version, and is written once more.
            with who.read() as db:
                # A file of calls is never replaced by the sums that pruning has left of them.
                if not path.exists() or day.start >= tenants.get(db, tenant.id).frozen_before * DAY:
                    warehouse.write(db, day, path)
                    done.written.append(path)
                elif version and warehouse.agrees(path, totals(db, Query(tenant.id, day.start, day.end))):
                    done.unchanged += 1
                else:
                    done.behind.append(path)
    return done


def _made(folder: Path) -> Path:
    try:
        folder.mkdir(parents=True, exist_ok=True)
    except OSError as error:
        raise UserError(f"Cannot write in {folder}: {error.strerror}. Choose a folder that is writable.") from None
    return folder
