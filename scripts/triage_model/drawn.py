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


def random_colour(rng, low=0, high=255):
    """Return an RGB colour with channels from `low` to `high`, which is a grey half the time."""
    grey = rng.integers(low, high)
    return tuple(int(value) for value in (rng.integers(low, high, 3) if rng.random() < 0.5 else [grey] * 3))


def random_font(rng, size):
    return ImageFont.truetype(FONTS[rng.integers(len(FONTS))], int(size))


def random_words(rng, count):
    letters = list(string.ascii_lowercase * 3 + string.ascii_uppercase + string.digits)
    return " ".join("".join(rng.choice(letters, rng.integers(2, 10))) for _ in range(count))


def random_shading(rng, cells, depth):
    """Return a smooth [SIDE, SIDE, 1] gain from `1 - depth` to 1, interpolated from a grid whose shape is `cells`."""
    patches = Image.fromarray(rng.uniform(1 - depth, 1, cells).astype(np.float32))
    return np.asarray(patches.resize((SIDE, SIDE), Image.Resampling.BICUBIC))[..., None]


def draw_paperwork(rng, background):
    """Draw a printed form, either scanned or photographed askew on the background."""
    width, height = rng.integers(300, 520, 2)
    sheet = Image.new("RGBA", (width, height), random_colour(rng, 195))
    pen, size = ImageDraw.Draw(sheet), rng.integers(9, 18)
    body, ink, ruled = random_font(rng, size), random_colour(rng, 0, 90), rng.random() < 0.5
    pen.text((20, 12), random_words(rng, 2).upper(), random_colour(rng, 0, 160), random_font(rng, 2 * size))
    for y in range(5 * size, height - 20, int(size * rng.uniform(1.3, 2.4))):
        pen.text((rng.choice([20, 20, width // 2]), y), random_words(rng, rng.integers(0, 8)), ink, body)
        if ruled:
            pen.rectangle((14, y - 3, rng.choice([width // 3, width - 14]), y + size + 4), outline=ink)
    pen.circle(tuple(rng.integers(60, 280, 2)), rng.integers(1, 45), outline=(50, 60, 170), width=3)
    is_scan = rng.random() < 0.3
    sheet = sheet.rotate(
        0 if is_scan else rng.normal(0, 9) + rng.choice([0, 0, 90]), Image.Resampling.BICUBIC, expand=True
    )
    sheet = sheet.resize(tuple(rng.integers(250, 270, 2) if is_scan else rng.integers(180, 300, 2)))
    scene = background.copy() if rng.random() < 0.5 else Image.new("RGB", (SIDE, SIDE), random_colour(rng))
    scene.paste(sheet, ((SIDE - sheet.width) // 2, (SIDE - sheet.height) // 2), sheet)
    return (
        scene
        if is_scan
        else Image.fromarray((np.asarray(scene) * random_shading(rng, (3, 3), 0.4)).clip(0, 255).astype(np.uint8))
    )


def car_outline(rng, left, top, right, bottom):
    """Return the points of a random car's silhouette that fills a box in pixels."""
    nose, tail, waist = rng.uniform(0.1, 0.35), rng.uniform(0.65, 0.95), rng.uniform(0.3, 0.5)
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
    points += rng.normal(0, 0.012, points.shape)
    points[:, 0] = points[:, 0] if rng.random() < 0.5 else 1 - points[:, 0]
    return [tuple(point) for point in points * (right - left, bottom - top) + (left, top)]


def draw_placeholder(rng):
    """Draw a dealer's logo or a "coming soon" card."""
    light = rng.random() < 0.65
    paper, ink = (
        (random_colour(rng, 190), random_colour(rng, 0, 170))
        if light
        else (random_colour(rng, 0, 120), random_colour(rng, 150))
    )
    card = Image.new("RGB", (int(SIDE * rng.uniform(1, 1.8)), SIDE), paper)
    pen, centre = ImageDraw.Draw(card), card.width // 2
    half_width, top, bottom = rng.integers(40, 120), rng.integers(30, 80), rng.integers(110, 160)
    match rng.integers(5):
        case 0 | 1:
            pen.polygon(car_outline(rng, centre - half_width, top, centre + half_width, bottom), ink)
            for side in (-0.6, 0.6):
                pen.circle((centre + side * half_width, bottom - 5), half_width / 6, ink, paper, 3)
        case 2:
            pen.regular_polygon(
                (centre, 95, half_width / 2 + 10),
                int(rng.integers(3, 12)),
                fill=random_colour(rng),
                outline=ink,
                width=5,
            )
        case 3:
            pen.rectangle((0, top, card.width, bottom), random_colour(rng))
    slogan = rng.choice(SLOGANS) if rng.random() < 0.6 else random_words(rng, 2).upper()
    if rng.random() < 0.9:
        pen.text(
            (centre, rng.integers(120, 205)),
            slogan,
            ink,
            random_font(rng, rng.integers(16, 52)),
            "mm",
            align="center",
        )
    pen.text((centre, 238), random_words(rng, rng.integers(0, 4)), ink, random_font(rng, 13), "mm")
    return Image.fromarray(
        (np.asarray(card.resize((SIDE, SIDE))) * random_shading(rng, (2, 2), rng.uniform(0, 0.25)))
        .clip(0, 255)
        .astype(np.uint8)
    )


def draw_tarp(rng, photo, box):
    """Draw cloth draped over the car in a real photo, with its wheels sometimes showing."""
    left, top, right, bottom = box * SIDE
    mask = Image.new("L", (SIDE, SIDE))
    pen = ImageDraw.Draw(mask)
    hem = bottom - (bottom - top) * rng.uniform(0, 0.15)
    pen.polygon(car_outline(rng, left - 4, top - 4, right + 4, hem), 255)
    pen.rounded_rectangle((left, top + (hem - top) * 0.15, right, hem), 30, 255)
    creases = Image.fromarray(random_shading(rng, (rng.integers(2, 7), rng.integers(12, 40)), 0.5)[..., 0]).rotate(
        rng.normal(0, 12), Image.Resampling.BICUBIC, fillcolor=0.75
    )
    fall = ((np.arange(SIDE) - top) / (hem - top)).clip(0, 1)[:, None, None]
    cloth = (
        np.array(random_colour(rng, 30))
        * (1 - fall + fall * np.asarray(creases)[..., None])
        * random_shading(rng, (6, 6), 0.35)
        * (1.15 - 0.3 * fall)
    )
    return Image.composite(
        Image.fromarray(cloth.clip(0, 255).astype(np.uint8)), photo, mask.filter(ImageFilter.GaussianBlur(1))
    )
