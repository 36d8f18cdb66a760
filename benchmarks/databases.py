"""Databases on the benchmark's one PostgreSQL server: making them, their size, and its floor."""

import os
import secrets
import time

import psycopg

_SIZE = """
    SELECT sum(pg_total_relation_size(pg_class.oid))
    FROM pg_class JOIN pg_namespace ON pg_namespace.oid = relnamespace
    WHERE relkind = 'r' AND nspname NOT IN ('pg_catalog', 'information_schema')
"""


def new_database(server_url: str) -> str:
    name = f"bench_{secrets.token_hex(4)}"
    execute(server_url, f"CREATE DATABASE {name}")
    return f"{server_url.rpartition('/')[0]}/{name}"


def execute(url: str, statement: str) -> None:
    with psycopg.connect(url, autocommit=True) as connection:
        connection.execute(statement.encode())


def stored_bytes(url: str) -> int:
    """Every table and index, with the dead rows that the writes have left."""
    with psycopg.connect(url) as connection:
        return int(connection.execute(_SIZE).fetchall()[0][0])


def raw_rows_per_second(url: str, batch: int, seconds: float) -> float:
    """One binary `INSERT` and one commit for each batch of 1 KiB rows that are ready made."""
    bodies, rows = [os.urandom(1024) for _ in range(batch)], 0
    with psycopg.connect(url, autocommit=True) as connection:
        connection.execute("CREATE TABLE raw (id bigserial PRIMARY KEY, body bytea NOT NULL)")
        began = time.perf_counter()
        while (took := time.perf_counter() - began) < seconds:
            connection.execute("INSERT INTO raw (body) SELECT unnest(%b::bytea[])", [bodies])
            rows += batch
        connection.execute("DROP TABLE raw")
        connection.execute("CHECKPOINT")  # Or the next contender would pay for this.
    return rows / took
