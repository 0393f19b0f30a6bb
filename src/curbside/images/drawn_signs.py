"""Road signs drawn from scratch for the demo: short tracks that approach one sign, as a dashcam's would."""

import math
from pathlib import Path

import numpy as np
from PIL import Image, ImageDraw, ImageFilter, ImageFont

SIGNS = (
    "Speed limit 30",
    "Speed limit 50",
    "Speed limit 80",
    "Stop",
    "Give way",
    "No entry",
    "Turn left",
    "Turn right",
    "Danger",
    "Priority road",
)
_SIDE = 128
_RED, _BLUE, _YELLOW, _WHITE, _BLACK = "#c8202b", "#1656a8", "#f2c21b", "#f4f4f0", "#18181a"


def draw_signs(folder: Path, tracks: int = 30, frames: int = 6) -> None:
    """Write `folder/SIGN/track_N/FRAME.jpg`."""
    random = np.random.default_rng(0)
    for number, name in enumerate(SIGNS):
        face = _face(name)
        for track in range(tracks):
            place = folder / name / f"track_{number * tracks + track:03}"
            place.mkdir(parents=True)
            scene, light = _scene(face, random), random.uniform(0.25, 1.3) * random.uniform(0.85, 1.15, 3)
            for frame in range(frames):
                _photograph(scene, light, 20 + 7 * frame, random).save(place / f"{frame}.jpg", quality=90)


def _face(name: str) -> Image.Image:
    face = Image.new("RGBA", (_SIDE, _SIDE))
    pen, middle = ImageDraw.Draw(face), _SIDE // 2

    def write(text: str, size: int, colour: str, height: int = middle) -> None:
        pen.text((middle, height), text, colour, ImageFont.load_default(size), anchor="mm", stroke_width=size // 30)

    if name.startswith("Speed limit"):
        pen.circle((middle, middle), 60, _WHITE, _RED, 14)
        write(name[-2:], 60, _BLACK)
    elif name == "Stop":
        pen.regular_polygon((middle, middle, 63), 8, fill=_RED, outline=_WHITE, width=4)
        write("STOP", 38, _WHITE)
    elif name == "No entry":
        pen.circle((middle, middle), 60, _RED)
        pen.rectangle((20, 53, 108, 75), _WHITE)
    elif name.startswith("Turn"):
        pen.circle((middle, middle), 60, _BLUE, _WHITE, 3)
        arrow = [(-40, 0), (-8, -27), (-8, -9), (38, -9), (38, 9), (-8, 9), (-8, 27)]
        pen.polygon([(middle + (x if name == "Turn left" else -x), middle + y) for x, y in arrow], _WHITE)
    elif name == "Priority road":
        pen.regular_polygon((middle, middle, 63), 4, 45, _YELLOW, _WHITE, 14)
    elif name == "Give way":
        pen.polygon([(2, 12), (126, 12), (middle, 120)], _WHITE, _RED, 13)
    else:
        pen.polygon([(2, 116), (126, 116), (middle, 8)], _WHITE, _RED, 13)
        write("!", 56, _BLACK, 76)
    return face


def _scene(face: Image.Image, random: np.random.Generator) -> Image.Image:
    """One sign where it stands: before foliage or sky, askew, and sometimes behind a branch."""
    patches = random.uniform((40, 60, 30), (170, 190, 220)) * random.uniform(0.5, 1.3, (7, 7, 1))
    scene = Image.fromarray(patches.clip(0, 255).astype(np.uint8)).resize((2 * _SIDE,) * 2, Image.Resampling.BICUBIC)
    pen = ImageDraw.Draw(scene)
    pen.rectangle((_SIDE - 5, _SIDE, _SIDE + 5, 2 * _SIDE), "#8a8d90")
    face = face.resize((round(_SIDE * random.uniform(0.75, 1)), _SIDE)).rotate(
        random.normal(0, 5), Image.Resampling.BICUBIC, expand=True
    )
    scene.paste(face, (_SIDE - face.width // 2, _SIDE - face.height // 2), face)
    if random.random() < 0.4:
        x, y, angle = *random.uniform(0.7 * _SIDE, 1.3 * _SIDE, 2), random.uniform(0, 2 * math.pi)
        pen.line(
            (x, y, x + _SIDE * math.cos(angle), y + _SIDE * math.sin(angle)), "#35482a", int(random.integers(8, 26))
        )
    return scene


def _photograph(scene: Image.Image, light: np.ndarray, side: int, random: np.random.Generator) -> Image.Image:
    (x, y), reach = _SIDE + random.uniform(-8, 8, 2), random.uniform(70, 86)
    shot = scene.resize((side, side), box=(x - reach, y - reach, x + reach, y + reach))
    pixels = np.asarray(shot.filter(ImageFilter.GaussianBlur(random.uniform(0, 1.2)))) * light
    return Image.fromarray((pixels + random.normal(0, 4, pixels.shape)).clip(0, 255).astype(np.uint8))
