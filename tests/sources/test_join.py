import pytest

from curbside.errors import SourceError

from pictures import column, listed, put


def read_csv_text(folder, text, **settings):
    (folder / "table.csv").write_text(text)
    return listed(folder / "table.csv", **settings)


@pytest.mark.parametrize(
    ("names", "settings"),
    [
        (["photos/0101/1.jpg", "photos/0101/2.jpg", "photos/0102/1.jpg", "photos/0999/1.jpg"], {}),
        (["0101_1.jpg", "0101_2.jpg", "0102_1.jpg", "0999_1.jpg"], {}),
        (["car0101a.jpg", "car0101b.jpg", "car0102a.jpg", "car0999a.jpg"], {"pattern": "car{id}{shot}.jpg"}),
    ],
)
def test_photos_inherit_their_listings_row(names, settings, tmp_path):
    source = read_csv_text(put(tmp_path, *names), "id,brand\n101,Audi\n102,BMW\n103,Fiat\n", **settings)
    photos = source.files.filter(status="used")
    assert [column(photos, "field:brand", tmp_path)[name] for name in names] == ["Audi", "Audi", "BMW", None]
    assert photos["field:listing"].drop_nulls().n_unique() == 2
    assert "1 row with no photo: id 103" in source.notes[1] and names[3] in source.notes[2]


@pytest.mark.parametrize(
    "cell",
    ["a 1.jpg|b.jpg", "a 1.jpg; b.jpg", '"a 1.jpg,b.jpg"', "\"['a 1.jpg', 'b.jpg']\"", '"[""a 1.jpg"",""b.jpg""]"'],
)
def test_a_cell_of_several_paths_is_one_listing(cell, tmp_path):
    files = read_csv_text(put(tmp_path, "a 1.jpg", "b.jpg", "c.jpg"), f"photos,brand\n{cell},Audi\nc.jpg,BMW\n").files
    assert column(files, "field:brand", tmp_path) == {"a 1.jpg": "Audi", "b.jpg": "Audi", "c.jpg": "BMW"}
    assert files["field:listing"].n_unique() == 2


@pytest.mark.parametrize(
    "typed", ["photos\\a.jpg", "PHOTOS/A.JPG", "a.jpg", "C:\\Users\\me\\photos\\a.jpg", "/gone/photos/a.jpg"]
)
def test_paths_from_elsewhere_find_their_photos(typed, tmp_path):
    assert read_csv_text(put(tmp_path, "photos/a.jpg"), f"path,label\n{typed},x\n").files["path"].item() == str(
        tmp_path / "photos/a.jpg"
    )


def test_a_missing_photo_is_not_replaced_by_a_namesake(tmp_path):
    files = read_csv_text(put(tmp_path, "a.jpg", "old/b.jpg"), "path,label\na.jpg,x\nb.jpg,y\n").files
    assert files["path"][1] == str(tmp_path / "b.jpg")


def test_repeated_rows_keep_only_what_they_agree_on(tmp_path):
    files = read_csv_text(put(tmp_path, "a.jpg"), "path,brand,price\na.jpg,Audi,1\na.jpg,Audi,2\n").files
    assert files.select("field:brand", "field:price").rows() == [("Audi", None)]


@pytest.mark.parametrize(
    "box", ["x1,y1,x2,y2\na.jpg,1,2,11,22", "X,Y,Width,Height\na.jpg,1,2,10,20", "xmin,xmax,ymin,ymax\na.jpg,1,11,2,22"]
)
def test_boxes(box, tmp_path):
    assert read_csv_text(put(tmp_path, "a.jpg"), f"file,{box}\n").files.select("x1", "y1", "x2", "y2").row(0) == (
        1,
        2,
        11,
        22,
    )


def test_doubt_about_columns_is_an_error(tmp_path):
    put(tmp_path, "1/a.jpg", "2/b.jpg")
    with pytest.raises(SourceError, match="--path-column"):
        read_csv_text(tmp_path, "left,right\n1/a.jpg,2/b.jpg\n")
    assert len(read_csv_text(tmp_path, "left,right\n1/a.jpg,2/b.jpg\n", path_column="Right").files) == 1
    with pytest.raises(SourceError, match=r"two ways.*'rank'.*'doors'"):
        read_csv_text(tmp_path, "rank,doors\n1,2\n2,1\n")
    with pytest.raises(SourceError, match="--photos"):
        read_csv_text(tmp_path, "id,brand\n8,Audi\n9,BMW\n")


@pytest.mark.parametrize(("key", "a", "b"), [("file", "a.jpg", "b.jpg"), ("image_id", "a", "b")])
def test_each_box_of_a_photo_is_a_row(key, a, b, tmp_path):
    text = f"{key},label,x1,y1,x2,y2\n{a},car,0,0,9,9\n{a},bus,0,0,9,20\n{b},van,1,1,5,5\n"
    files = read_csv_text(put(tmp_path, "a.jpg", "b.jpg"), text).files
    assert files.select("field:label", "y2", "reason").rows() == [("car", 9, None), ("bus", 20, None), ("van", 5, None)]


def test_one_box_with_two_labels_has_none(tmp_path):
    text = "file,label,x1,y1,x2,y2\na.jpg,car,0,0,9,9\na.jpg,bus,0,0,9,9\na.jpg,van,1,1,5,5\n"
    files = read_csv_text(put(tmp_path, "a.jpg"), text).files
    assert files.select("field:label", "y2", "rows").rows() == [(None, 9, "1:0 2:0"), ("van", 5, "3:0")]


@pytest.mark.parametrize("suffix", [".png", ""])
def test_a_photo_that_is_listed_in_two_splits_is_held_out(suffix, tmp_path):
    rows = [("a", "train"), ("b", "train"), ("c", "train"), ("d", "test"), ("a", "test"), ("b", "val")]
    put(tmp_path, *(f"{name}.png" for name in "abcd"))
    text = "image,split\n" + "".join(f"{name}{suffix},{split}\n" for name, split in rows)
    files = read_csv_text(tmp_path, text).files.filter(status="used").sort("path")
    assert files["given_split"].to_list() == ["test", "validation", "train", "test"]


def test_rows_of_another_split_do_not_describe_the_photos_of_the_training_folder(tmp_path):
    put(tmp_path, *(f"{split}/{n}.png" for split in ("train", "test") for n in range(3)))
    text = "image,label,split\n0.png,a,train\n1.png,b,train\n2.png,a,val\n0.png,b,test\n1.png,a,test\n"
    source = read_csv_text(tmp_path, text, photos=str(tmp_path / "train"))
    rows = source.files.filter(status="used").select("field:label", "given_split").rows()
    assert rows == [("a", "train"), ("b", "train"), ("a", "validation")]
    assert "2 rows with no photo: row 4, row 5" in " ".join(source.notes)
