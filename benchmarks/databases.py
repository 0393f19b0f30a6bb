"""Time the same work with the catalog in SQLite and on each installed database server, and print the ratios.

Usage: databases.py commands PHOTOS [--train] [--triage] [--only DATABASE...]
       databases.py operations ROWS [--only DATABASE...]

`commands` runs `add`, `add` again and `status` as whole processes on a folder of class folders. `operations` calls the
catalog alone, on synthetic rows, in the batches that the commands use. The servers are started here, in the temporary
folder and with their default settings. MySQL itself is included if CURBSIDE_MYSQLD gives the path of its `mysqld`.
"""

import argparse
import os
import sys
import tempfile
import time
from collections import Counter
from contextlib import contextmanager
from pathlib import Path

import polars as pl

from curbside.catalog.catalog import Catalog
from curbside.out_of_core.batches import iter_batches
from curbside.parallel import chunked
from curbside.sources.photo_table import concat_photo_tables

from timing import CURBSIDE, timed

sys.path.append(str(Path(__file__).parents[1] / "tests"))
import database_servers

SERVERS = {
    "postgresql": (database_servers.INITDB, database_servers.run_postgresql),
    "mariadb": (database_servers.MARIADBD, database_servers.run_mariadb),
    "mysql": (database_servers.MYSQLD, database_servers.run_mysql),
}


@contextmanager
def empty_workspace(database):
    """Yield the folder of a new workspace, and direct its catalog to a new database of this kind."""
    os.environ.pop("CURBSIDE_CATALOG", None)
    with tempfile.TemporaryDirectory() as folder:
        if database == "sqlite":
            yield Path(folder)
            return
        with SERVERS[database][1](durable=True) as engine:
            os.environ["CURBSIDE_CATALOG"] = database_servers.create_database(engine).render_as_string(False)
            yield Path(folder)


def time_commands(workspace, options):
    """Return the seconds that each command takes."""
    for file in filter(Path.is_file, options.photos.rglob("*")):
        file.read_bytes()  # Otherwise only the first database's run would wait for the disk.
    commands = {"add": ["add", options.photos], "add again": ["add", options.photos]}
    if options.triage:
        commands |= {"triage": ["triage"], "triage again": ["triage"]}
    if options.train:
        commands["train"] = ["train", "--network", "linear", "--epochs", "1"]
    commands["status"] = ["status"]
    return {name: timed(CURBSIDE, *words, "-w", workspace).seconds for name, words in commands.items()}


def synthetic_files(rows):
    """Return scanned files in listings of 19. The listings are in no order, as in a table that a scraper wrote."""
    row = pl.int_range(rows)
    listing = (row // 19).hash() % 10**9
    return pl.select(
        path=pl.format("/data/scraped/photos/brand-{}/{}/{}.jpg", listing % 40, listing, row % 19),
        content=pl.Series([os.urandom(16) for _ in range(rows)]).bin.encode("hex"),
        listing=listing.cast(pl.String),
        brand=pl.format("a brand numbered {}", listing % 40),
    )


def time_operations(workspace, options):
    """Return the seconds that each operation of the catalog takes over all the rows."""
    catalog, files, seconds = Catalog(workspace), synthetic_files(options.rows), Counter()

    def measure(name, function, *arguments, **keywords):
        started = time.perf_counter()
        function(*arguments, **keywords)
        seconds[name] += time.perf_counter() - started

    photos = concat_photo_tables(files.select("path", **{"field:listing": "listing", "field:brand": "brand"}))
    measure("record_source", catalog.record_source, "/data", photos[1:], [])
    measure("record_source, one more photo", catalog.record_source, "/data", photos, [])
    measure("sources", list, catalog.sources())
    for shard in chunked(files.select("path", "content"), 1000):
        signatures = pl.Series([os.urandom(288) for _ in range(len(shard))])
        shard = shard.with_columns(bytes=30_000, modified=2**60, width=380, height=250, sharpness=1 / 3)
        measure("record_files", catalog.record_files, shard.with_columns(signature=signatures))
    for batch in iter_batches(files):
        measure("known_files", catalog.known_files, batch["path"])
    for name in ("record_labels", "record_labels again"):
        for batch in iter_batches(files):
            labels = batch.select("content", value=pl.lit("yes"), confidence=1 / 3)
            labels = pl.concat(labels.with_columns(task=pl.lit(task)) for task in ("usable", "view"))
            measure(name, catalog.record_labels, "model", labels)
    measure("labels of a person", catalog.labels, "person")
    measure("history of another task", catalog.history, task="brand")
    measure("history of views", catalog.history, task="view")
    for name in ("record_placements", "record_placements again"):
        measure(name, catalog.record_placements, "0" * 16, files.select("content", split=pl.lit("train")))
    measure("placements", catalog.placements, "0" * 16)
    measure("paths_by_content", catalog.paths_by_content, files["content"][:100])
    for file in workspace.glob("*.sqlite"):
        print(f"SQLite holds {file.stat().st_size / options.rows:.0f} bytes for each photo.")
    return dict(seconds, total=seconds.total())


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    jobs = parser.add_subparsers(required=True)
    commands, operations = jobs.add_parser("commands"), jobs.add_parser("operations")
    commands.add_argument("photos", type=Path)
    commands.add_argument("--triage", action="store_true")
    commands.add_argument("--train", action="store_true")
    operations.add_argument("rows", type=int)
    installed = ["sqlite", *(name for name, (program, _) in SERVERS.items() if program)]
    for job, function in ((commands, time_commands), (operations, time_operations)):
        job.add_argument("--only", nargs="+", choices=installed, default=installed)
        job.set_defaults(measure=function)
    options, results = parser.parse_args(), {}
    for database in options.only:
        with empty_workspace(database) as workspace:
            results[database] = options.measure(workspace, options)
    print(f"{'':30}" + "".join(f"{database:>20}" for database in results))
    for name, baseline in results[options.only[0]].items():
        cells = (f"{seconds[name]:.2f} s ({seconds[name] / baseline:.1f}×)" for seconds in results.values())
        print(f"{name:30}" + "".join(f"{cell:>20}" for cell in cells))


if __name__ == "__main__":
    main()
