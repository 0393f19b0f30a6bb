"""Drawn examples of the reasons that the real photos lack: paperwork, logos and placeholders, and tarps."""

import string
from pathlib import Path

import matplotlib
import numpy as np
from PIL import Image, ImageDraw, ImageFilter, ImageFont

SIDE = 256
FONTS = sorted((Path(matplotlib.get_data_path()) / "fonts/ttf").glob("DejaVuS*[!y].ttf"))
SLOGANS = [
    "COMING SOON",
    "No image",
    "PHOTOS\nCOMING SOON",
    "AUTO SALES",
    "Image not\navailable",
    "SOLD",
    "Finance\nfrom 4.9%",
    "MOTORS",
    "Немає фото",
    "5 YEAR\nWARRANTY",
]


def colour(random, low=0, high=255):
    grey = random.integers(low, high)
    return tuple(int(value) for value in (random.integers(low, high, 3) if random.random() < 0.5 else [grey] * 3))


def font(random, size):
    return ImageFont.truetype(FONTS[random.integers(len(FONTS))], int(size))


def words(random, count):
    letters = list(string.ascii_lowercase * 3 + string.ascii_uppercase + string.digits)
    return " ".join("".join(random.choice(letters, random.integers(2, 10))) for _ in range(count))


def shading(random, cells, depth):
    patches = Image.fromarray(random.uniform(1 - depth, 1, cells).astype(np.float32))
    return np.asarray(patches.resize((SIDE, SIDE), Image.Resampling.BICUBIC))[..., None]


def paperwork(random, background):
    width, height = random.integers(300, 520, 2)
    sheet = Image.new("RGBA", (width, height), colour(random, 195))
    pen, size = ImageDraw.Draw(sheet), random.integers(9, 18)
    body, ink, ruled = font(random, size), colour(random, 0, 90), random.random() < 0.5
    pen.text((20, 12), words(random, 2).upper(), colour(random, 0, 160), font(random, 2 * size))
    for y in range(5 * size, height - 20, int(size * random.uniform(1.3, 2.4))):
        pen.text((random.choice([20, 20, width // 2]), y), words(random, random.integers(0, 8)), ink, body)
        if ruled:
            pen.rectangle((14, y - 3, random.choice([width // 3, width - 14]), y + size + 4), outline=ink)
    pen.circle(tuple(random.integers(60, 280, 2)), random.integers(1, 45), outline=(50, 60, 170), width=3)
    scan = random.random() < 0.3
    sheet = sheet.rotate(
        0 if scan else random.normal(0, 9) + random.choice([0, 0, 90]), Image.Resampling.BICUBIC, expand=True
    )
    sheet = sheet.resize(tuple(random.integers(250, 270, 2) if scan else random.integers(180, 300, 2)))
    scene = background.copy() if random.random() < 0.5 else Image.new("RGB", (SIDE, SIDE), colour(random))
    scene.paste(sheet, ((SIDE - sheet.width) // 2, (SIDE - sheet.height) // 2), sheet)
    return (
        scene
        if scan
        else Image.fromarray((np.asarray(scene) * shading(random, (3, 3), 0.4)).clip(0, 255).astype(np.uint8))
    )


def outline_of_a_car(random, left, top, right, bottom):
    nose, tail, waist = random.uniform(0.1, 0.35), random.uniform(0.65, 0.95), random.uniform(0.3, 0.5)
    points = np.array(
        [
            (0, 0.9),
            (0, waist + 0.15),
            (0.04, waist + 0.05),
            (nose, waist - 0.05),
            (nose + 0.13, 0.03),
            (0.55, 0),
            (tail - 0.1, 0.03),
            (tail, waist - 0.08),
            (0.99, waist),
            (1, 0.9),
            (0.7, 0.97),
            (0.3, 0.97),
        ]
    )
    points += random.normal(0, 0.012, points.shape)
    points[:, 0] = points[:, 0] if random.random() < 0.5 else 1 - points[:, 0]
    return [tuple(point) for point in points * (right - left, bottom - top) + (left, top)]


def placeholder(random):
    light = random.random() < 0.65
    paper, ink = (
        (colour(random, 190), colour(random, 0, 170)) if light else (colour(random, 0, 120), colour(random, 150))
    )
    card = Image.new("RGB", (int(SIDE * random.uniform(1, 1.8)), SIDE), paper)
    pen, middle = ImageDraw.Draw(card), card.width // 2
    reach, top, bottom = random.integers(40, 120), random.integers(30, 80), random.integers(110, 160)
    match random.integers(5):
        case 0 | 1:
            pen.polygon(outline_of_a_car(random, middle - reach, top, middle + reach, bottom), ink)
            for side in (-0.6, 0.6):
                pen.circle((middle + side * reach, bottom - 5), reach / 6, ink, paper, 3)
        case 2:
            pen.regular_polygon(
                (middle, 95, reach / 2 + 10), int(random.integers(3, 12)), fill=colour(random), outline=ink, width=5
            )
        case 3:
            pen.rectangle((0, top, card.width, bottom), colour(random))
    slogan = random.choice(SLOGANS) if random.random() < 0.6 else words(random, 2).upper()
    if random.random() < 0.9:
        pen.text(
            (middle, random.integers(120, 205)),
            slogan,
            ink,
            font(random, random.integers(16, 52)),
            "mm",
            align="center",
        )
    pen.text((middle, 238), words(random, random.integers(0, 4)), ink, font(random, 13), "mm")
    return Image.fromarray(
        (np.asarray(card.resize((SIDE, SIDE))) * shading(random, (2, 2), random.uniform(0, 0.25)))
        .clip(0, 255)
        .astype(np.uint8)
    )


def tarp(random, photo, box):
    """Draped cloth over the car in a real photo, with its wheels sometimes showing."""
    left, top, right, bottom = box * SIDE
    mask = Image.new("L", (SIDE, SIDE))
    pen = ImageDraw.Draw(mask)
    hem = bottom - (bottom - top) * random.uniform(0, 0.15)
    pen.polygon(outline_of_a_car(random, left - 4, top - 4, right + 4, hem), 255)
    pen.rounded_rectangle((left, top + (hem - top) * 0.15, right, hem), 30, 255)
    creases = Image.fromarray(shading(random, (random.integers(2, 7), random.integers(12, 40)), 0.5)[..., 0]).rotate(
        random.normal(0, 12), Image.Resampling.BICUBIC, fillcolor=0.75
    )
    fall = ((np.arange(SIDE) - top) / (hem - top)).clip(0, 1)[:, None, None]
    cloth = (
        np.array(colour(random, 30))
        * (1 - fall + fall * np.asarray(creases)[..., None])
        * shading(random, (6, 6), 0.35)
        * (1.15 - 0.3 * fall)
    )
    return Image.composite(
        Image.fromarray(cloth.clip(0, 255).astype(np.uint8)), photo, mask.filter(ImageFilter.GaussianBlur(1))
    )
