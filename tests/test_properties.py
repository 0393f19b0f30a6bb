"""What must hold of any input. That splits never leak is in datasets/test_split.py."""

import shutil

import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from curbside import Settings
from curbside.images.decode import MIRRORED_BOX
from curbside.images.framing import crop_to_square, sub_box
from curbside.inference.triage_network import triage_network
from curbside.models.model import LinearHead, Member, Model
from curbside.models.saved_model import load_model, save_model

from pictures import picture


@given(st.permutations("abcdefgh"), st.integers(0, 4), st.integers(0, 8), st.booleans())
def test_mirroring_a_class_twice_changes_nothing(names, pairs, known, keep_rest):
    swaps = dict(zip(names[:pairs], names[pairs : 2 * pairs], strict=True))
    mirrored = Settings(mirror_swaps=swaps, mirror_keeps=["*"] * keep_rest).mirror_map(sorted(names)[:known])
    assert all(other == -1 or mirrored[other] == own for own, other in enumerate(mirrored))


def test_a_views_spelling_does_not_hide_it_from_the_mirror_map():
    assert Settings.load("cars").mirror_map(["Front_Left", "front right", "rear"]) == [1, 0, 2]


@given(st.integers(0, 99), st.tuples(*[st.floats(0, 0.4)] * 2, *[st.floats(0.6, 1)] * 2))
def test_mirroring_a_crop_twice_changes_nothing(seed, crop):
    pixels, once = np.asarray(picture(seed)), sub_box(crop, MIRRORED_BOX)
    plain, mirrored, twice = (
        crop_to_square(pixels, 24, box).astype(int) for box in (crop, once, sub_box(once, MIRRORED_BOX))
    )
    assert np.abs(mirrored[:, ::-1] - plain).max() <= 1 and np.abs(twice - plain).max() <= 1


@given(
    st.integers(0, 2**16),
    st.lists(st.text(min_size=1), min_size=2, max_size=5, unique=True),
    st.integers(1, 3),
    st.sampled_from(["mean", "vote"]),
)
def test_a_model_answers_the_same_after_loading(tmp_path_factory, seed, classes, members, combine):
    random = np.random.default_rng(seed)

    def drawn(*shape):
        return random.normal(size=shape).astype(np.float32)

    own = [
        Member(
            triage_network(),
            random.uniform(0.2, 3),
            LinearHead(drawn(8, len(classes)), drawn(len(classes))),
            drawn(2, 8),
            order=random.permutation(len(classes)).tolist(),
        )
        for _ in range(members)
    ]
    model, outputs, folder = (
        Model(classes, classes, "x", own, combine),
        drawn(5, 8),
        tmp_path_factory.mktemp("saved") / "m",
    )
    save_model(model, folder)
    loaded = load_model(folder)
    before, after = (one.forward(lambda *_: outputs) for one in (model, loaded))
    assert loaded.classes == classes and all(
        np.array_equal(vars(before)[name], vars(after)[name]) for name in vars(before)
    )
    shutil.rmtree(folder)
