"""A real PostgreSQL, started by the tests on a port of its own."""

import os
import shutil
import socket
import subprocess
import tempfile
import uuid
from contextlib import contextmanager
from pathlib import Path

import psycopg
from harness import eventually, free_port, missing

# PostgreSQL will not run as root.
USER = "nobody" if os.geteuid() == 0 else None


def program(name):
    packaged = sorted(Path("/usr/lib/postgresql").glob(f"*/bin/{name}"), key=lambda path: int(path.parts[-3]))
    return str(packaged[-1]) if packaged else shutil.which(name) or missing(name)


class Postgres:
    def __init__(self, standby_of=None):
        """A standby is synchronous: its primary acknowledges no commit until the standby has it."""
        self.port, self.primary = free_port(), standby_of
        self.folder = Path(tempfile.mkdtemp(prefix="postgres-"))
        self.data = self.folder / "data"
        if USER:
            shutil.chown(self.folder, USER)

    def __enter__(self):
        if self.primary:
            self.run("pg_basebackup", "-D", self.data, "-d", self.primary.url(), "-R", "-c", "fast", "--no-sync")
        else:
            self.run("initdb", "-D", self.data, "-U", "postgres", "-A", "trust", "-E", "UTF8", "--no-sync")
        self.start()
        if self.primary:
            self.primary.execute("ALTER SYSTEM SET synchronous_standby_names = '*'")
            self.primary.execute("SELECT pg_reload_conf()")
            eventually(lambda: self.primary.execute("SELECT 1 FROM pg_stat_replication WHERE sync_state = 'sync'"))
        return self

    def __exit__(self, *_):
        if (self.data / "postmaster.pid").exists():
            self.stop()
        shutil.rmtree(self.folder)

    def run(self, name, *arguments):
        command = [program(name), *map(str, arguments)]
        return subprocess.run(command, user=USER, cwd=self.folder, check=True, capture_output=True, text=True).stdout

    def start(self):
        options = f"-p {self.port} -c listen_addresses=127.0.0.1 -c unix_socket_directories='' -c max_connections=300"
        self.run("pg_ctl", "start", "-w", "-D", self.data, "-l", self.folder / "log", "-o", options)

    def stop(self, mode="immediate"):
        self.run("pg_ctl", "stop", "-w", "-D", self.data, "-m", mode)

    def promote(self):
        self.run("pg_ctl", "promote", "-w", "-D", self.data)

    def execute(self, statement):
        with psycopg.connect(self.url(), autocommit=True) as admin:
            cursor = admin.execute(statement)
            return cursor.description and cursor.fetchall()

    def url(self, database="postgres"):
        return f"postgresql://postgres@127.0.0.1:{self.port}/{database}"

    def create_database(self):
        """The URL of a new, empty database."""
        name = f"test_{uuid.uuid4().hex[:12]}"
        self.execute(f"CREATE DATABASE {name}")
        return self.url(name)

    @contextmanager
    def behind_pgbouncer(self):
        """The URL of a new database, through a PgBouncer in transaction mode that has few connections to share."""
        port = free_port()
        users, config = self.folder / f"users-{port}", self.folder / f"pgbouncer-{port}.ini"
        users.write_text('"postgres" ""\n')
        config.write_text(
            f"[databases]\n* = host=127.0.0.1 port={self.port}\n[pgbouncer]\nlisten_addr = 127.0.0.1\n"
            f"listen_port = {port}\nunix_socket_dir =\nauth_type = trust\nauth_file = {users}\n"
            "pool_mode = transaction\ndefault_pool_size = 5\nserver_round_robin = 1\nmax_client_conn = 300\n"
        )
        pgbouncer = shutil.which("pgbouncer") or shutil.which("/usr/sbin/pgbouncer") or missing("pgbouncer")
        with subprocess.Popen([pgbouncer, "-q", config], user=USER) as process:
            try:
                eventually(lambda: _listens(port))
                yield self.create_database().replace(f":{self.port}/", f":{port}/")
            finally:
                process.kill()


def _listens(port):
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) == 0
