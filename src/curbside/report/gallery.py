"""Writes the triage gallery: an index page, and pages of photos for each verdict and view.

Each page embeds its thumbnails, so a copy of the gallery shows them on any computer.
"""

import os
import shlex
import subprocess
from bisect import bisect_right
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from itertools import accumulate
from pathlib import Path
from typing import Any
from urllib.parse import quote

import polars as pl

from curbside.models.triage_classes import VIEWS
from curbside.out_of_core.positions import sample_mask, take_rows
from curbside.out_of_core.queries import count_rows
from curbside.parallel import chunked
from curbside.report.templating import data_url, render_template
from curbside.sources.photo_table import BOX_COLUMNS

INDEX_FILE_NAME = "gallery.html"
MAX_SHOWN = 10_000  # Every run writes a new gallery, and this many listing photos take about 90 MB.
_PHOTOS_PER_PREVIEW, _PHOTOS_PER_PAGE, _MAX_FAILURES_LISTED = 10, 250, 200
_MAX_COPIES_SHOWN = 3  # A section that is cut shows at most this many copies of one picture.
_MAX_SPREADSHEET_ROWS = 2**20 - 1
_DUPLICATES = "Duplicates"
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


def gallery_sections(verdicts: pl.LazyFrame) -> list[GallerySection]:
    """Sort triage's verdicts into the gallery's sections.

    Every photo is shown if there are at most `MAX_SHOWN`. Otherwise the largest sections show a selection.
    """
    photos = (
        verdicts.select(
            "usable",
            pl.col("view", "unusable_reason").cast(pl.Categorical),
            certainty=(pl.col("usable_probability") - 0.5).abs(),
            is_flagged=pl.col("flags").is_not_null(),
            picture=pl.when(pl.col("copies") > 0).then("duplicate_id"),
        )
        .with_row_index("row")
        .collect()
    )
    reasons = photos["unusable_reason"].drop_nulls().value_counts().cast({"unusable_reason": pl.String})
    reasons = reasons.sort("count", "unusable_reason", descending=[True, False])
    conditions = {
        f"Usable: {view or 'view unknown'}": pl.col("usable") & pl.col("view").eq_missing(view)
        for view in (*VIEWS, None)
    }
    conditions |= {f"Not usable: {name}": pl.col("unusable_reason") == name for name in reasons["unusable_reason"]}
    conditions |= {"Flagged": pl.col("is_flagged"), _DUPLICATES: pl.col("picture").is_not_null()}
    totals = photos.select(condition.sum().alias(title) for title, condition in conditions.items()).row(0, named=True)
    limit = MAX_SHOWN if len(photos) <= MAX_SHOWN else _limit_per_section(list(totals.values()))
    rows = {
        title: _rows_to_show(photos.filter(condition), limit, title == _DUPLICATES)
        for title, condition in conditions.items()
        if totals[title]
    }
    if not rows:
        return []
    cards = take_rows(verdicts.select(_CARD_COLUMNS), pl.concat(rows.values()))
    ends = accumulate(map(len, rows.values()))
    return [
        GallerySection(title, totals[title], cards[end - len(shown) : end])
        for (title, shown), end in zip(rows.items(), ends, strict=True)
    ]


def _rows_to_show(section: pl.DataFrame, limit: int, by_picture: bool) -> pl.Series:
    """Return the positions of at most `limit` of a section's photos, in the order in which they are shown."""
    order = pl.col("row").min().over("picture") if by_picture else pl.col("certainty")
    section = section.select("row", "picture", order=order).sort("order", maintain_order=True)
    if len(section) <= limit:
        return section["row"]
    # One placeholder may have enough copies to fill the section. A photo with no copies has no `picture`.
    rows = section.filter(pl.col("picture").cum_count().over("picture") <= _MAX_COPIES_SHOWN)["row"]
    if by_picture:
        return rows.head(limit)
    # Among millions, the least certain are all borderline, and alone would say nothing about the typical verdict.
    least_certain, others = rows[: (limit + 1) // 2], rows[(limit + 1) // 2 :]
    return pl.concat([least_certain, others.filter(pl.Series(sample_mask(len(others), limit // 2)))])


def summarise_photos(verdicts: pl.LazyFrame, failed: pl.LazyFrame) -> dict[str, Any]:
    """Return the counts that the index page gives, and the `path` and `error` of the first failures."""
    counts = verdicts.select(
        photo_count=pl.len(), usable_count=pl.col("usable").sum(), duplicate_count=pl.col("duplicate_of").count()
    )
    failures = failed.select("path", "error").head(_MAX_FAILURES_LISTED).collect().rows()
    return counts.collect().row(0, named=True) | {"failure_count": count_rows(failed), "failures": failures}


def write_gallery(
    sections: Sequence[GallerySection],
    thumbnails: Mapping[str, bytes],
    summary: Mapping[str, Any],
    folder: Path,
    csv: Path,
    workspace: Path,
) -> None:
    """Write the gallery's pages into `folder`.

    `thumbnails` maps each photo's content hash to a JPEG, and `summary` comes from `summarise_photos`. `csv` is the
    path where the user will find `triage.csv` once the folder is in its final place.
    """
    # A spreadsheet would drop the other rows, so the user is told to edit a file with a few of them.
    is_too_long = summary["photo_count"] + summary["failure_count"] > _MAX_SPREADSHEET_ROWS
    edited = csv.with_name("corrections.csv") if is_too_long else csv
    commands = {
        # The table's paths may be relative to the folder that triage was run in.
        "change_folder": _shell_command("cd", Path.cwd()),
        "read_corrections": _shell_command("curbside", "triage", "--corrections", edited, "-w", workspace),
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
        shared = {"views": VIEWS, "commands": commands, "csv": csv, "edited": edited, "max_copies": _MAX_COPIES_SHOWN}
        html = render_template(template, **shared, **context)
        (folder / file_name).write_text(html, encoding="utf-8")

    previews = []
    for number, section in enumerate(sections, 1):
        chunks = enumerate(chunked(section.shown, _PHOTOS_PER_PAGE), 1)
        pages = {f"section-{number}-{page}.html": photos for page, photos in chunks}
        for name, photos in pages.items():
            cards = build_cards(photos)
            write_page(name, "gallery_section.html", section=section, cards=cards, pages=pages, current=name)
        previews.append((section, next(iter(pages)), build_cards(section.shown.head(_PHOTOS_PER_PREVIEW))))
    write_page(
        INDEX_FILE_NAME,
        "gallery.html",
        **summary,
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
