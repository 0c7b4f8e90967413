"""Several processes on one ledger."""

from contextlib import closing

from harness import eventually
from sqlalchemy import event

from aisoc_cost.ledger import audit, tenants
from aisoc_cost.ledger.database import Database
from aisoc_cost.ledger.engines import LOG_BYTES

MIB = 2**20


def test_a_replica_may_add_the_same_tenant_between_two_statements(postgres):
    with closing(Database(postgres.create_database())) as database:
        database.migrate()

        def add_elsewhere(*_):
            with database.write() as other:
                assert tenants.add(other, "default")

        with database.write() as db:
            event.listen(db, "after_execute", add_elsewhere, once=True)
            assert not tenants.add(db, "default")
            assert [tenant.name for tenant in tenants.every(db)] == ["default"]


def test_sqlites_log_is_copied_and_cut_back_once_a_reader_lets_go(tmp_path):
    path, log = tmp_path / "ledger.db", tmp_path / "ledger.db-wal"
    with closing(Database(path)) as database:
        database.migrate()

        def write(size):
            with database.write() as db:
                audit.record(db, audit.SERVER, tenants.NO_TENANT, "ledger", "x" * size)
            return log.stat().st_size

        with database.read() as reader:
            assert not audit.has_started(reader)
            assert max(write(MIB) for _ in range(LOG_BYTES // MIB + 4)) > LOG_BYTES
            assert not audit.has_started(reader)
        eventually(lambda: write(1) <= LOG_BYTES)
        assert path.stat().st_size > LOG_BYTES
