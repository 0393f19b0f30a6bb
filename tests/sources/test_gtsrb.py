import hashlib
import threading
import zipfile
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer

import polars as pl
import pytest

from curbside import CurbsideError, Workspace
from curbside.sources import gtsrb

from pictures import encoded, picture

HEADER = "Filename;Width;Height;Roi.X1;Roi.Y1;Roi.X2;Roi.Y2"


@pytest.fixture
def mirror(tmp_path, monkeypatch):
    (folder := tmp_path / "served").mkdir()
    training, test = "GTSRB/Final_Training/Images/0000{}/", "GTSRB/Final_Test/Images/"
    contents = [
        {
            training.format(sign) + name: data
            for sign in (0, 1)
            for name, data in {
                "00000_00000.ppm": encoded(picture(sign), "PPM"),
                f"GT-0000{sign}.csv": f"{HEADER};ClassId\n00000_00000.ppm;96;64;5;5;90;60;{sign}\n",
            }.items()
        },
        {
            test + "00000.ppm": encoded(picture(2), "PPM"),
            test + "GT-final_test.test.csv": f"{HEADER}\n00000.ppm;96;64;5;5;90;60\n",
        },
        {"GT-final_test.csv": f"{HEADER};ClassId\n00000.ppm;96;64;5;5;90;60;1\n"},
    ]
    for name, files in zip(list(gtsrb.ARCHIVE_CHECKSUMS), contents, strict=True):
        with zipfile.ZipFile(folder / name, "w") as archive:
            for inner, data in files.items():
                archive.writestr(inner, data)
        monkeypatch.setitem(gtsrb.ARCHIVE_CHECKSUMS, name, hashlib.md5((folder / name).read_bytes()).hexdigest())
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    with ThreadingHTTPServer(("127.0.0.1", 0), partial(SimpleHTTPRequestHandler, directory=folder)) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        yield f"http://127.0.0.1:{server.server_port}"
        server.shutdown()


def test_fetch_checks_the_archives_and_gives_a_source(mirror, tmp_path):
    workspace, last = Workspace(tmp_path / "w"), tmp_path / "served/GTSRB_Final_Test_GT.zip"
    whole = last.read_bytes()
    last.write_bytes(whole[:-5])
    with pytest.raises(CurbsideError, match="checksum"):
        workspace.fetch("gtsrb", tmp_path / "gtsrb", mirror=mirror)
    assert not (tmp_path / "gtsrb").exists()
    last.write_bytes(whole)
    (tmp_path / "served/GTSRB_Final_Test_Images.zip").unlink()  # what came whole isn't asked for again
    plan = workspace.plan(workspace.fetch("gtsrb", tmp_path / "gtsrb", mirror=mirror))
    assert plan.class_sizes == {"0": 1, "1": 2}


def test_the_submission_format():
    answers = pl.DataFrame({"path": ["/a/00000.jpg", "/a/00001.ppm"], "label": ["00004", "22"], "error": [None, None]})
    assert "".join(gtsrb.submission_lines([answers])) == "00000.ppm; 4\n00001.ppm; 22\n"
    with pytest.raises(CurbsideError, match="class number"):
        list(gtsrb.submission_lines([answers.with_columns(label=pl.lit("Stop"))]))
