"""Random alterations of a photo, as augmentation tools make them. Each takes an image and a NumPy generator."""

import numpy as np
from PIL import Image, ImageEnhance, ImageOps

LARGEST_CROP = 0.1  # of the width or height, from each side
LARGEST_ANGLE = 10


def cropped(image, random):
    margins = random.uniform(0, LARGEST_CROP, 4)
    if random.random() < 0.2:  # the limit itself is rare among uniform draws
        margins = LARGEST_CROP * np.maximum(random.integers(0, 2, 4), random.integers(0, 2))
    left, top, right, bottom = margins * np.tile(image.size, 2)
    return image.crop((round(left), round(top), image.width - round(right), image.height - round(bottom)))


def rotated(image, random):
    angle = np.clip(random.uniform(-1.1, 1.1), -1, 1) * LARGEST_ANGLE
    kernel = Image.Resampling(random.choice([Image.Resampling.BILINEAR, Image.Resampling.BICUBIC]))
    corners, expand = random.choice(["black", "white", "reflected"]), random.random() < 0.5
    if corners != "reflected":
        return image.rotate(angle, kernel, expand, fillcolor=str(corners))
    width, height = image.rotate(angle, expand=expand).size
    margin = max(image.size) // 4
    padded = Image.fromarray(np.pad(np.asarray(image), ((margin, margin), (margin, margin), (0, 0)), "reflect"))
    left, top = (padded.width - width) // 2, (padded.height - height) // 2
    return padded.rotate(angle, kernel).crop((left, top, left + width, top + height))


def hue_shifted(image, degrees):
    hue, saturation, value = image.convert("HSV").split()
    turned = hue.point([(level + round(degrees * 256 / 360)) % 256 for level in range(256)])
    return Image.merge("HSV", (turned, saturation, value)).convert("RGB")


def recoloured(image, random):
    changes = [
        lambda image: ImageEnhance.Brightness(image).enhance(random.uniform(0.6, 1.4)),
        lambda image: ImageEnhance.Contrast(image).enhance(random.uniform(0.6, 1.4)),
        lambda image: ImageEnhance.Color(image).enhance(random.uniform(0.3, 1.7)),
        lambda image: hue_shifted(image, random.uniform(-45, 45)),
        lambda image: image.convert("L").convert("RGB"),
    ]
    for index in random.choice(len(changes), random.integers(1, 3), replace=False):
        image = changes[index](image)
    return image


def cropped_and_rotated(image, random):
    for alteration in random.permutation([cropped, rotated]):
        image = alteration(image, random)
    return image


def augmented(image, random):
    """All at once: perhaps stretched to a square and mirrored, then recoloured, cropped and rotated."""
    if random.random() < 0.5:
        image = image.resize((max(image.size),) * 2)
    if random.random() < 0.5:
        image = ImageOps.mirror(image)
    return cropped_and_rotated(recoloured(image, random), random)


ALTERATIONS = [cropped, rotated, recoloured, cropped_and_rotated, augmented]
