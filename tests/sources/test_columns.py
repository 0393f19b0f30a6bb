import polars as pl
import pytest

from curbside.sources.columns import parse_path_cells


@pytest.mark.parametrize(
    ("cell", "paths"),
    [
        (r"\\server\share\a.jpg", ["//server/share/a.jpg"]),
        (r"\\server\share/a.jpg|\\server\share\b.jpg", ["//server/share/a.jpg", "//server/share/b.jpg"]),
        (str([r"\\server\share\a.jpg", r"C:\cars\b.jpg"]), ["//server/share/a.jpg", "C:/cars/b.jpg"]),
        (r"\\?\C:\cars\a.jpg", ["//?/C:/cars/a.jpg"]),
        (str([r"\cars\a.jpg", r"\b.jpg"]), ["/cars/a.jpg", "/b.jpg"]),
        (r"cars\a.jpg", ["cars/a.jpg"]),
    ],
)
def test_windows_paths_keep_their_meaning(cell, paths):
    assert pl.DataFrame({"photos": [cell]}).select(parse_path_cells(["photos"])).item().to_list() == paths
