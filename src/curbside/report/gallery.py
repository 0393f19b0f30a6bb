"""The triage gallery: pages by verdict and view that show the photos where they lie, with their boxes."""

import os
from pathlib import Path
from typing import Any
from urllib.parse import quote

import polars as pl

from curbside.ingest.source import BOX
from curbside.report.templating import template, thumbnail
from curbside.shards import sliced
from curbside.triage.vocabulary import VIEWS

PAGE = "gallery.html"
_PREVIEW, _PER_PAGE = 10, 500
_SHOWN_BY_BROWSERS = (".jpg", ".jpeg", ".jfif", ".png", ".webp", ".avif", ".gif", ".bmp")


def write_gallery(judged: pl.DataFrame, failed: pl.DataFrame, folder: Path) -> None:
    """Within a section the least sure come first, since those are the ones worth a look."""
    judged = judged.sort((pl.col("usable_probability") - 0.5).abs(), maintain_order=True)
    reasons = judged["why"].drop_nulls().value_counts().sort("count", "why", descending=[True, False])["why"]
    sections = [
        (f"Usable: {view or 'view unknown'}", judged.filter("usable", pl.col("view").eq_missing(view)))
        for view in (*VIEWS, None)
    ]
    sections += [(f"Not usable: {reason}", judged.filter(why=reason)) for reason in reasons]
    sections.append(("Flagged", judged.drop_nulls("flags")))
    page, previews = template("gallery.html"), []
    for number, (title, photos) in enumerate(section for section in sections if len(section[1])):
        parts = list(sliced(photos, _PER_PAGE))
        names = [f"section-{number + 1}-{part + 1}.html" for part in range(len(parts))]
        for name, part in zip(names, parts, strict=True):
            html = page.render(title=title, total=len(photos), cards=_cards(part, folder), pages=names, here=name)
            (folder / name).write_text(html, encoding="utf-8")
        previews.append((title, len(photos), names[0], _cards(photos.head(_PREVIEW), folder)))
    html = page.render(
        title="Triage",
        total=len(judged),
        usable=judged["usable"].sum(),
        previews=previews,
        failed=failed.select("path", "reason").head(200).rows(),
        failures=len(failed),
    )
    (folder / PAGE).write_text(html, encoding="utf-8")


def _cards(photos: pl.DataFrame, folder: Path) -> list[dict[str, Any]]:
    columns = ["path", "width", "height", "usable", "usable_probability", "view", "view_confidence", "flags", *BOX]
    return [card | {"address": _address(card["path"], folder)} for card in photos.select(columns).iter_rows(named=True)]


def _address(path: str, folder: Path) -> str | None:
    if not path.lower().endswith(_SHOWN_BY_BROWSERS):
        return thumbnail(path)
    # Downloads move with the workspace; the user's own photos don't.
    inside = Path(path).is_relative_to(folder.parent.parent)
    return quote(Path(os.path.relpath(path, folder)).as_posix()) if inside else Path(path).as_uri()
