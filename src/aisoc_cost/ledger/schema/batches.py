"""Providers' batches and their files. Nothing here holds a prompt or a reply."""

from sqlalchemy import BigInteger, Column, Index, Integer, Table, Text

from aisoc_cost.ledger.schema.columns import Name, key, metadata, required

# The files and batches that can be read through the proxy. `owners` says whose each is.
batch_objects = Table(
    "batch_objects",
    metadata,
    key("digest", BigInteger),
    key("tenant_id", Integer),
    required("own_id"),
    required("path"),
    required("created_at", BigInteger),
    required("account", Text),
    # Of a batch, and of a file with its results: the batch's hold.
    Column("call_id", Name),
    # Of a file that was uploaded.
    Column("contents", Text),
    Index("batch_objects_by_time", "tenant_id", "path", "created_at", "own_id"),
)

# A batch is committed here before it is sent, and stays until its lines are booked. Its hold is in `open_calls`.
open_batches = Table(
    "open_batches",
    metadata,
    key("call_id"),
    required("tenant_id", Integer),
    Column("user", Name),
    required("path"),
    required("account", Text),
    Column("file_id", Name),
    # Null until the provider has answered.
    Column("batch_id", Name, unique=True),
    # When some server should next look at it. One that is working on it keeps putting this off.
    required("due_at", BigInteger),
    required("contents", Text),
)
