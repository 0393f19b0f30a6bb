import polars as pl
from PIL import Image, ImageDraw, ImageOps

from curbside.progress import SILENT
from curbside.sources.duplicates import with_duplicate_ids
from curbside.sources.photo_table import concat_photo_tables
from curbside.sources.scan import scan_photos

from pictures import column, listed, picture, put


def find_duplicates(*sources):
    return with_duplicate_ids(
        scan_photos(concat_photo_tables(*(listed(source).files for source in sources)), None, SILENT).collect()
    )


def save_copies(image, folder):
    folder.mkdir()
    image.save(folder / "original.png")
    image.save(folder / "exact.png")
    image.save(folder / "resaved.jpg", quality=50)
    image.resize((image.width // 2, image.height // 2)).save(folder / "resized.webp")
    ImageOps.mirror(image).save(folder / "mirrored.jpg")


def test_each_kind_of_duplicate_is_found(tmp_path):
    save_copies(picture(99, (400, 300)), tmp_path / "copies")
    files = find_duplicates(put(tmp_path, *(f"{n}.jpg" for n in range(30))))
    assert files.filter(pl.col("path").str.contains("/copies/"))["duplicate_id"].n_unique() == 1
    assert files["duplicate_id"].n_unique() == 31


def test_two_cars_in_one_studio_are_not_duplicates(tmp_path):
    for name, paint, grille in (("a", "white", 30), ("b", "white", 60), ("c", "ivory", 30), ("d", "pink", 30)):
        studio = picture(5, (640, 400))
        pen = ImageDraw.Draw(studio)
        pen.rectangle((200, 150, 440, 280), paint if name != "c" else "silver")
        pen.rectangle((300, 230, 300 + grille, 245), "black")
        studio.save(tmp_path / f"{name}.jpg")
    assert len(set(column(find_duplicates(tmp_path), "duplicate_id", tmp_path).values())) == 4


def test_duplicates_of_real_cars_are_found_and_no_listings_merge(real_data, tmp_path):
    originals = sorted((real_data / "dealer").glob("*/[1-3].jpg"))
    for number, path in enumerate(originals):
        save_copies(Image.open(path), tmp_path / str(number))
    assert find_duplicates(tmp_path)["duplicate_id"].n_unique() == len(originals)
    files = find_duplicates(real_data / "dealer", real_data / "listings/photos").drop_nulls("duplicate_id")
    assert files.group_by("duplicate_id").agg(pl.col("path").str.replace("/[^/]*$", "").n_unique())["path"].max() == 1
