"""Input past a stated limit is refused in one line, by a process whose memory and processor time are capped."""

import io
import struct
import subprocess
import sys
import zipfile
import zlib

import pytest
import xlsxwriter
from PIL import Image

CAPPED = """
import resource
resource.setrlimit(resource.RLIMIT_CPU, (60, 60))
resource.setrlimit(resource.RLIMIT_DATA, (3 * 2**30,) * 2)
from curbside.cli.app import main
main()
"""


def sparse(path):
    with path.open("wb") as file:
        file.truncate(2**33)


def many_pixels(path):
    Image.new("RGB", (1, 1)).save(file := io.BytesIO(), "PNG")
    header = b"IHDR" + struct.pack(">II", 40_000, 40_000) + file.getvalue()[24:29]
    path.write_bytes(file.getvalue()[:12] + header + struct.pack(">I", zlib.crc32(header)) + file.getvalue()[33:])


def many_scans(path):
    Image.new("L", (6000, 6000)).save(file := io.BytesIO(), "JPEG", progressive=True)
    data = file.getvalue()
    path.write_bytes(data[:-2] + data[data.rfind(b"\xff\xda") : -2] * 20_000 + data[-2:])


def swelling(path):
    with zipfile.ZipFile(path, "w", zipfile.ZIP_DEFLATED, compresslevel=1) as archive:
        archive.writestr("a.jpg", bytes(2**28 + 1))


def stray_cell(path):
    with xlsxwriter.Workbook(path) as book:
        sheet = book.add_worksheet()
        sheet.write("A1", "a.jpg")
        sheet.write("XFD1048576", "x")


def said(*arguments, folder):
    done = subprocess.run(
        [sys.executable, "-c", CAPPED, *map(str, arguments)], cwd=folder, capture_output=True, text=True
    )
    assert done.returncode == 1 and "Traceback" not in done.stderr, done.stderr
    return done.stderr


@pytest.mark.parametrize(
    ("name", "make", "cause"),
    [
        ("a.jpg", sparse, "over 1 GiB"),
        ("a.png", many_pixels, "over 250 megapixels"),
        ("a.jpg", many_scans, "over 100 scans"),
        ("a.zip", swelling, "over 100 times its size"),
        ("a.csv", sparse, "over 2,048 MiB"),
        ("a.xlsx", stray_cell, "reaches XFD1048576"),
        ("a.json", lambda path: path.write_text("[" * 200_000), "nested more than 32 levels"),
    ],
)
def test_a_file_past_a_limit(name, make, cause, tmp_path):
    make(tmp_path / name)
    assert cause in said("triage", name, folder=tmp_path)


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        (["--preset", "a.toml"], "over 4 MiB"),
        (["--per-cell", "10000000"], "the limit is 20,000,000"),
        (["--width", "4096"], "over 200,000,000 parameters"),
        (["--network", "vgg", "--depth", "20"], "over 200,000,000 parameters"),
    ],
)
def test_a_setting_past_a_limit(options, cause, signs, tmp_path):
    sparse(tmp_path / "a.toml")
    assert cause in said("run", signs, *options, folder=tmp_path)
