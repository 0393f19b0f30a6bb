"""Writes the triage gallery: an index page, and pages of photos for each verdict and view.

Each page embeds its thumbnails, so a copy of the gallery shows them on any computer.
"""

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
from curbside.report.templating import data_url, render_template
from curbside.sources.photo_table import BOX_COLUMNS

INDEX_FILE_NAME = "gallery.html"
MAX_SHOWN = 10_000  # Every run writes a new gallery, and this many listing photos take about 90 MB.
_PHOTOS_PER_PREVIEW, _PHOTOS_PER_PAGE, _MAX_FAILURES_LISTED = 10, 250, 200
_CARD_COLUMNS = (
    *("path", "content", "width", "height", *BOX_COLUMNS),
    *("usable", "usable_probability", "unusable_reason", "view", "view_confidence", "flags", "duplicate_of", "copies"),
)


@dataclass(frozen=True)
class GallerySection:
    """The photos with one verdict, view or flag. Of its `total` photos, the gallery has the rows in `shown`."""

    title: str
    total: int
    shown: pl.DataFrame


def gallery_sections(verdicts: pl.DataFrame) -> list[GallerySection]:
    """Sort triage's verdicts, which must have `duplicate_of`, into the gallery's sections.

    Every photo is shown if there are at most `MAX_SHOWN`. Otherwise the largest sections are cut short.
    """
    if verdicts.is_empty():
        return []
    photos = verdicts.with_columns(copies=pl.len().over("duplicate_id") - 1).select(_CARD_COLUMNS)
    duplicates = photos.filter(pl.col("copies") > 0).sort(pl.coalesce("duplicate_of", "path"), maintain_order=True)
    photos = photos.sort((pl.col("usable_probability") - 0.5).abs(), maintain_order=True)
    reasons = (
        photos["unusable_reason"]
        .drop_nulls()
        .value_counts()
        .sort("count", "unusable_reason", descending=[True, False])["unusable_reason"]
    )
    by_title = {
        f"Usable: {view or 'view unknown'}": photos.filter("usable", pl.col("view").eq_missing(view))
        for view in (*VIEWS, None)
    }
    by_title |= {f"Not usable: {reason}": photos.filter(unusable_reason=reason) for reason in reasons}
    by_title |= {"Flagged": photos.drop_nulls("flags"), "Duplicates": duplicates}
    limit = MAX_SHOWN if len(photos) <= MAX_SHOWN else _limit_per_section([len(rows) for rows in by_title.values()])
    return [GallerySection(title, len(rows), rows.head(limit)) for title, rows in by_title.items() if len(rows)]


def write_gallery(
    sections: Sequence[GallerySection],
    thumbnails: Mapping[str, bytes],
    table: pl.DataFrame,
    folder: Path,
    csv: Path,
    workspace: Path,
) -> None:
    """Write the gallery's pages into `folder`.

    `thumbnails` maps each photo's content hash to a JPEG. `table` has the rows of `triage.csv`, and `csv` is the path
    where the user will find that file once the folder is in its final place.
    """

    commands = {
        # The table's paths may be relative to the folder that triage was run in.
        "change_folder": _shell_command("cd", Path.cwd()),
        "read_corrections": _shell_command("curbside", "triage", "--corrections", csv, "-w", workspace),
        "label": _shell_command("curbside", "label", "view", "-w", workspace),
        "triage": _shell_command("curbside", "triage", "-w", workspace),
    }

    def build_cards(photos: pl.DataFrame) -> list[dict[str, Any]]:
        cards = photos.to_dicts()
        for card in cards:
            jpeg = thumbnails.get(card["content"])
            card["thumbnail"] = data_url(jpeg, "image/jpeg") if jpeg else None
            card["link"] = _photo_link(card["path"], csv.parent, workspace)
        return cards

    def write_page(file_name: str, template: str, **context: object) -> None:
        html = render_template(template, views=VIEWS, commands=commands, csv=csv, **context)
        (folder / file_name).write_text(html, encoding="utf-8")

    previews = []
    for number, section in enumerate(sections, 1):
        chunks = enumerate(chunked(section.shown, _PHOTOS_PER_PAGE), 1)
        pages = {f"section-{number}-{page}.html": photos for page, photos in chunks}
        for name, photos in pages.items():
            cards = build_cards(photos)
            write_page(name, "gallery_section.html", section=section, cards=cards, pages=pages, current=name)
        previews.append((section, next(iter(pages)), build_cards(section.shown.head(_PHOTOS_PER_PREVIEW))))
    failures = table.drop_nulls("error")
    write_page(
        INDEX_FILE_NAME,
        "gallery.html",
        photo_count=len(table) - len(failures),
        usable_count=len(table.filter(usable="yes")),
        duplicate_count=table["duplicate_of"].count(),
        failure_count=len(failures),
        failures=failures.select("path", "error").head(_MAX_FAILURES_LISTED).rows(),
        is_truncated=any(len(section.shown) < section.total for section in sections),
        max_shown=MAX_SHOWN,
        previews=previews,
    )


def _limit_per_section(sizes: Sequence[int]) -> int:
    """Return the largest limit on a section's photos at which sections of these sizes fit in `MAX_SHOWN`."""
    return bisect_right(range(1, MAX_SHOWN + 1), MAX_SHOWN, key=lambda limit: sum(min(size, limit) for size in sizes))


def _shell_command(*words: object) -> str:
    """Join the words into a command that can be pasted into this system's shell."""
    join = subprocess.list2cmdline if os.name == "nt" else shlex.join
    return join([str(word) for word in words])


def _photo_link(path: str, folder: Path, workspace: Path) -> str:
    """Return the URL of a photo's file, for a page in `folder`."""
    # Downloads move with the workspace, so their links are relative. The user's own photos stay where they are.
    photo = Path(path)
    return quote(Path(os.path.relpath(photo, folder)).as_posix()) if photo.is_relative_to(workspace) else photo.as_uri()
