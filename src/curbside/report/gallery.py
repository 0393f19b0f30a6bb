"""The triage gallery: pages by verdict and view. Each page embeds its thumbnails, so a copy shows them anywhere."""

import os
import shlex
import subprocess
from bisect import bisect_right
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any
from urllib.parse import quote

import polars as pl

from curbside.models.triage_classes import VIEWS
from curbside.parallel import chunked
from curbside.report.templating import data_url, template
from curbside.sources.photo_table import BOX_COLUMNS

PAGE = "gallery.html"
MAX_SHOWN = 10_000  # Every run writes a new gallery, and this many listing photos take about 90 MB.
_PREVIEWED, _PER_PAGE, _FAILURES_LISTED = 10, 250, 200
_CARD_COLUMNS = (
    *("path", "content", "width", "height", *BOX_COLUMNS),
    *("usable", "usable_probability", "why", "view", "view_confidence", "flags", "duplicate_of", "copies"),
)


@dataclass(frozen=True)
class GallerySection:
    title: str
    total: int
    shown: pl.DataFrame
    order: str  # how the photos are listed, in words for the page


def gallery_sections(judged: pl.DataFrame) -> list[GallerySection]:
    """Choose the photos to show, from verdicts with `duplicate_of`. Up to `MAX_SHOWN` photos, that is all of them."""
    if judged.is_empty():
        return []
    photos = judged.with_columns(copies=pl.len().over("picture") - 1).select(_CARD_COLUMNS)
    copies = photos.filter(pl.col("copies") > 0).sort(pl.coalesce("duplicate_of", "path"), maintain_order=True)
    photos = photos.sort((pl.col("usable_probability") - 0.5).abs(), maintain_order=True)
    reasons = photos["why"].drop_nulls().value_counts().sort("count", "why", descending=[True, False])["why"]
    parts = {
        f"Usable: {view or 'view unknown'}": photos.filter("usable", pl.col("view").eq_missing(view))
        for view in (*VIEWS, None)
    }
    parts |= {f"Not usable: {reason}": photos.filter(why=reason) for reason in reasons}
    parts |= {"Flagged": photos.drop_nulls("flags"), "Copies": copies}
    limit = MAX_SHOWN if len(photos) <= MAX_SHOWN else _limit_per_section([len(part) for part in parts.values()])
    return [
        GallerySection(
            title,
            len(part),
            part.head(limit),
            "with each picture's copies together" if part is copies else "with the least certain verdicts first",
        )
        for title, part in parts.items()
        if len(part)
    ]


def _limit_per_section(sizes: Sequence[int]) -> int:
    """Return the largest limit that fits `MAX_SHOWN`, so that only the largest sections are cut."""
    return bisect_right(range(1, MAX_SHOWN + 1), MAX_SHOWN, key=lambda limit: sum(min(size, limit) for size in sizes))


def write_gallery(
    sections: Sequence[GallerySection],
    thumbnails: Mapping[str, bytes],
    table: pl.DataFrame,
    folder: Path,
    csv: Path,
    workspace: Path,
) -> None:
    """Write the pages into `folder`. `table` has triage's rows, and `csv` is the place where the user will find it."""

    def cards(photos: pl.DataFrame) -> list[dict[str, Any]]:
        return [
            photo
            | {
                "thumbnail": data_url(jpeg, "image/jpeg") if (jpeg := thumbnails.get(photo["content"])) else None,
                "original": _link_to(photo["path"], csv.parent, workspace),
            }
            for photo in photos.iter_rows(named=True)
        ]

    help_texts = {"csv": csv, "views": VIEWS, **_correction_commands(csv, workspace)}
    section_page, previews = template("gallery_section.html"), []
    for number, section in enumerate(sections, 1):
        parts = {
            f"section-{number}-{page}.html": part for page, part in enumerate(chunked(section.shown, _PER_PAGE), 1)
        }
        for name, part in parts.items():
            html = section_page.render(
                title=section.title, section=section, cards=cards(part), pages=list(parts), here=name, **help_texts
            )
            (folder / name).write_text(html, encoding="utf-8")
        previews.append((section, next(iter(parts)), cards(section.shown.head(_PREVIEWED))))
    failed = table.drop_nulls("error")
    html = template("gallery.html").render(
        title="Triage",
        total=len(table) - len(failed),
        usable=len(table.filter(usable="yes")),
        copies=table["duplicate_of"].count(),
        is_cut=any(len(section.shown) < section.total for section in sections),
        max_shown=MAX_SHOWN,
        previews=previews,
        failed=failed.select("path", "error").head(_FAILURES_LISTED).rows(),
        failures=len(failed),
        **help_texts,
    )
    (folder / PAGE).write_text(html, encoding="utf-8")


def _correction_commands(csv: Path, workspace: Path) -> dict[str, list[str]]:
    join = subprocess.list2cmdline if os.name == "nt" else shlex.join

    def command(*words: str) -> str:
        return join(["curbside", *words, "-w", str(workspace)])

    return {
        # The table's paths may be relative to the folder that triage was run in.
        "csv_commands": [join(["cd", str(Path.cwd())]), command("triage", "--corrections", str(csv))],
        "app_commands": [command("label", "view"), command("triage")],
    }


def _link_to(path: str, folder: Path, workspace: Path) -> str:
    # Downloads move with the workspace, so their links are relative. The user's own photos stay where they are.
    photo = Path(path)
    return quote(Path(os.path.relpath(photo, folder)).as_posix()) if photo.is_relative_to(workspace) else photo.as_uri()
