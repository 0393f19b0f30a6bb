"""The photos on which the search for altered copies is developed, and the others on which it is reported.

Each set is a table of `path` and `subject`: the listing, track or photo that a file shows.
"""

import polars as pl


def _listed(table, subject="path"):
    rows = pl.read_csv(table, infer_schema=False)
    return rows.select(path=f"{table.parent}/" + pl.col("path"), subject=subject).unique("path", maintain_order=True)


def _found(folder, subject=r"(.*)"):
    paths = sorted(str(path) for path in folder.rglob("*") if path.suffix in (".jpg", ".jpeg", ".png", ".webp"))
    return pl.DataFrame({"path": paths}).with_columns(subject=pl.col("path").str.extract(subject))


def _signs(data, parity):
    signs = _listed(data / "gtsrb/train.csv", "track")
    return signs.filter(pl.col("subject").str.tail(1).cast(int) % 2 == parity)


def development_sets(data):
    return {
        "pickups": _found(data / "pickups", r"(.*)/"),
        "brands, train": _listed(data / "brands/train.csv"),
        "cars196, train": _listed(data / "cars196/train.csv"),
        "gtsrb, even tracks": _signs(data, 0),
        "scenes": _listed(data / "scenes/train.csv"),
        "voc": _found(data / "voc"),
    }


def reported_sets(data):
    return {
        "dealer": _found(data / "dealer", r"(.*)/"),
        "inventory": _found(data / "inventory/public/inventory", r"(.*?)(-\d+)?\.\w+$"),
        "listings": _listed(data / "listings/labels.csv", "listing"),
        "brands, test": _listed(data / "brands/test.csv"),
        "cars196, test": _listed(data / "cars196/test.csv"),
        "gtsrb, odd tracks": _signs(data, 1),
    }
