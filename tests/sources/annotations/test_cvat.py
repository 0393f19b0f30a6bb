from exports import BUS, CAR, notes_of, objects_of, splits_of, write
from pictures import column, listed, put

BOX = 'xtl="12.00" ytl="16.00" xbr="48.00" ybr="32.00"'


def export(folder, body):
    return write(folder, {"annotations.xml": f"<annotations>\n <version>1.1</version>{body}</annotations>"})


def image(name, body, subset="default"):
    return f'<image id="0" name="{name}" subset="{subset}" width="96" height="64">{body}</image>'


def test_a_project_of_tags_whose_names_restart_in_each_subset(tmp_path):
    put(tmp_path, "images/Train/1.jpg", "images/Train/2.jpg", "images/Test/1.jpg")
    car, bus = '<tag label="car"/>', '<tag label="bus"/>'
    export(tmp_path, image("1.jpg", car, "Train") + image("2.jpg", car + bus, "Train") + image("1.jpg", bus, "Test"))
    for source in (tmp_path, tmp_path / "annotations.xml"):
        assert objects_of(source, tmp_path / "images") == {
            "Test/1.jpg": ["bus"],
            "Train/1.jpg": ["car"],
            "Train/2.jpg": [],
        }
        assert list(splits_of(source, tmp_path).values()) == ["test", "train", "train"]


def test_shapes_and_attributes(tmp_path):
    shapes = {
        "a.jpg": f'<tag label="day"/><box label="car" {BOX}><attribute name="make">Audi</attribute></box>',
        "b.jpg": '<polygon label="car" source="auto" points="12,16;48,20;20,32"/><points label="x" points="1,1"/>',
        "c.jpg": '<box label="car" xtl="22" ytl="6" xbr="38" ybr="42" rotation="90"/>',
        "d.jpg": '<ellipse label="car" cx="30" cy="24" rx="18" ry="8"/>'
        '<mask label="bus" left="48" top="8" width="48" height="48"/>',
        "e.jpg": '<tag label="night"/>',
    }
    export(put(tmp_path, *shapes), "".join(image(*item) for item in shapes.items()))
    expected = {"a.jpg": [CAR], "b.jpg": [CAR], "c.jpg": [CAR], "d.jpg": [CAR, BUS], "e.jpg": []}
    assert objects_of(tmp_path, tmp_path) == expected
    files = listed(tmp_path).files
    assert column(files, "field:make", tmp_path)["a.jpg"] == "Audi"
    assert column(files, "field:tag", tmp_path)["e.jpg"] == "night"
    assert column(files, "field:label_source", tmp_path)["b.jpg"] == "model"
    assert "1 <points>" in notes_of(tmp_path)


def test_tracks_label_the_frames_in_which_they_are_seen(tmp_path):
    put(tmp_path, *(f"images/frame_00000{n}.PNG" for n in range(3)))
    boxes = "".join(f'<box frame="{n}" outside="{n // 2}" {BOX}/>' for n in range(3))
    export(tmp_path, f'<track id="4" label="car">{boxes}</track>')
    assert list(objects_of(tmp_path, tmp_path).values()) == [[CAR], [CAR], []]
    assert listed(tmp_path).files["field:track"].drop_nulls().to_list() == ["4", "4"]
