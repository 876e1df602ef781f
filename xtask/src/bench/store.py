"""Gives DuckDB and SQLite the samples that the store was given. Prints `NAME NUMBER` lines."""

import os
import sqlite3
import statistics
import sys
import time

import duckdb

HOT_STACKS = """
    SELECT sum(nanos) AS total FROM samples WHERE time >= ? AND time < ?
    GROUP BY service, stack ORDER BY total DESC LIMIT 20
"""


def measure(name, database, start, end, rounds):
    times = []
    for _ in range(rounds):
        before = time.process_time(), time.perf_counter()
        rows = database.execute(HOT_STACKS, (start, end)).fetchall()
        times.append((time.process_time() - before[0], time.perf_counter() - before[1]))
    cpu, wall = map(statistics.median, zip(*times))
    print(f"{name}_seconds {cpu}")
    print(f"{name}_wall_seconds {wall}")
    print(f"{name}_listed_nanos {sum(total for total, in rows)}")


def main(folder, *ranges):
    os.chdir(folder)
    duck = duckdb.connect("samples.duckdb")
    duck.execute("SET enable_progress_bar = false")
    duck.execute("""
        CREATE TABLE samples AS
        SELECT time::UINTEGER AS time, service::UTINYINT AS service,
               stack::UINTEGER AS stack, nanos::UINTEGER AS nanos
        FROM 'raw.parquet'
    """)
    duck.execute("CHECKPOINT")
    print("duckdb_bytes", os.path.getsize("samples.duckdb"))
    spans = {name: (int(start), int(end)) for name, start, end in (r.split(":") for r in ranges)}
    for name, span in spans.items():
        measure(f"duckdb_{name}", duck, *span, rounds=5)

    # DuckDB reads the store's own files too.
    (count,) = duck.execute("SELECT sum(count) FROM 'data/history/*/samples_1h.parquet'").fetchone()
    print("duckdb_block_samples", count)

    # An hour is enough to judge a row store by.
    lite = sqlite3.connect("samples.sqlite")
    lite.execute("""
        CREATE TABLE samples (time, service, stack, count, nanos, PRIMARY KEY (time, service, stack))
        WITHOUT ROWID
    """)
    duck.execute("""
        SELECT time, service, stack, count(*), sum(nanos) FROM samples
        WHERE time >= ? AND time < ? GROUP BY ALL ORDER BY ALL
    """, spans["hour"])
    while rows := duck.fetchmany(100_000):
        lite.executemany("INSERT INTO samples VALUES (?, ?, ?, ?, ?)", rows)
    lite.commit()
    print("sqlite_samples", lite.execute("SELECT sum(count) FROM samples").fetchone()[0])
    print("sqlite_bytes", os.path.getsize("samples.sqlite"))
    measure("sqlite_hour", lite, *spans["hour"], rounds=1)


main(*sys.argv[1:])
