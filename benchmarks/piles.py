"""Piles of distinct files of any number and size, made from real photos."""

import numpy as np
from PIL import Image, ImageCms

from curbside.parallel import map_in_threads

PHONE = (4032, 3024)


def variations(paths, folder, number, size=None, **options):
    """Each file is another crop, in a folder for its original. With no `size`, it has the original's."""

    def write(job):
        at, path = job
        (folder / str(at)).mkdir(parents=True)
        random, photo = np.random.default_rng(at), Image.open(path).convert("RGB")
        width, height = size or photo.size
        photo = photo.resize((width * 9 // 8, height * 9 // 8))
        if size == PHONE:  # a sensor's noise is most of such a file, and of the time to decode it
            noise = random.integers(-9, 10, (photo.height, photo.width, 1), np.int16)
            photo = Image.fromarray((np.asarray(photo) + noise).clip(0, 255).astype(np.uint8))
        for name in range(at, number, len(paths)):
            left, top = (random.integers(side // 8) for side in (width, height))
            photo.crop(tuple(map(int, (left, top, left + width, top + height)))).save(
                folder / f"{at}/{name}.jpg", **options
            )

    if not folder.is_dir():
        list(map_in_threads(write, enumerate(paths[:number])))
    return folder


def phone_photos(data, folder, number):
    """12 megapixels and about 4 MB, with a colour profile."""
    profile = ImageCms.ImageCmsProfile(ImageCms.createProfile("sRGB")).tobytes()
    return variations(sorted((data / "dealer").rglob("*.jpg")), folder, number, PHONE, quality=92, icc_profile=profile)
