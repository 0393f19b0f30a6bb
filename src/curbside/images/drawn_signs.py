"""Synthetic road signs for the demo, in short tracks that approach one sign as a dashcam does."""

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
    """Write `folder/SIGN/track_N/FRAME.jpg`, with `tracks` tracks of `frames` frames for each of `SIGNS`."""
    rng = np.random.default_rng(0)
    for number, name in enumerate(SIGNS):
        face = _draw_sign(name)
        for track in range(tracks):
            track_folder = folder / name / f"track_{number * tracks + track:03}"
            track_folder.mkdir(parents=True)
            scene, light = _draw_scene(face, rng), rng.uniform(0.25, 1.3) * rng.uniform(0.85, 1.15, 3)
            for frame in range(frames):
                _render_frame(scene, light, 20 + 7 * frame, rng).save(track_folder / f"{frame}.jpg", quality=90)


def _draw_sign(name: str) -> Image.Image:
    """Draw the face of one of `SIGNS` on a transparent square."""
    face = Image.new("RGBA", (_SIDE, _SIDE))
    pen, centre = ImageDraw.Draw(face), _SIDE // 2

    def write(text: str, size: int, colour: str, y: int = centre) -> None:
        pen.text((centre, y), text, colour, ImageFont.load_default(size), anchor="mm", stroke_width=size // 30)

    if name.startswith("Speed limit"):
        pen.circle((centre, centre), 60, _WHITE, _RED, 14)
        write(name[-2:], 60, _BLACK)
    elif name == "Stop":
        pen.regular_polygon((centre, centre, 63), 8, fill=_RED, outline=_WHITE, width=4)
        write("STOP", 38, _WHITE)
    elif name == "No entry":
        pen.circle((centre, centre), 60, _RED)
        pen.rectangle((20, 53, 108, 75), _WHITE)
    elif name.startswith("Turn"):
        pen.circle((centre, centre), 60, _BLUE, _WHITE, 3)
        arrow = [(-40, 0), (-8, -27), (-8, -9), (38, -9), (38, 9), (-8, 9), (-8, 27)]
        pen.polygon([(centre + (x if name == "Turn left" else -x), centre + y) for x, y in arrow], _WHITE)
    elif name == "Priority road":
        pen.regular_polygon((centre, centre, 63), 4, 45, _YELLOW, _WHITE, 14)
    elif name == "Give way":
        pen.polygon([(2, 12), (126, 12), (centre, 120)], _WHITE, _RED, 13)
    else:
        pen.polygon([(2, 116), (126, 116), (centre, 8)], _WHITE, _RED, 13)
        write("!", 56, _BLACK, 76)
    return face


def _draw_scene(face: Image.Image, rng: np.random.Generator) -> Image.Image:
    """Place a sign, slightly askew, on a post in front of foliage or sky, and sometimes behind a branch."""
    patches = rng.uniform((40, 60, 30), (170, 190, 220)) * rng.uniform(0.5, 1.3, (7, 7, 1))
    scene = Image.fromarray(patches.clip(0, 255).astype(np.uint8)).resize((2 * _SIDE,) * 2, Image.Resampling.BICUBIC)
    pen = ImageDraw.Draw(scene)
    pen.rectangle((_SIDE - 5, _SIDE, _SIDE + 5, 2 * _SIDE), "#8a8d90")
    face = face.resize((round(_SIDE * rng.uniform(0.75, 1)), _SIDE)).rotate(
        rng.normal(0, 5), Image.Resampling.BICUBIC, expand=True
    )
    scene.paste(face, (_SIDE - face.width // 2, _SIDE - face.height // 2), face)
    if rng.random() < 0.4:
        x, y, angle = *rng.uniform(0.7 * _SIDE, 1.3 * _SIDE, 2), rng.uniform(0, 2 * math.pi)
        pen.line((x, y, x + _SIDE * math.cos(angle), y + _SIDE * math.sin(angle)), "#35482a", int(rng.integers(8, 26)))
    return scene


def _render_frame(scene: Image.Image, light: np.ndarray, side: int, rng: np.random.Generator) -> Image.Image:
    """Render one blurred, noisy frame of a scene, `side` pixels wide. `light` is a gain for each colour channel."""
    (x, y), half_side = _SIDE + rng.uniform(-8, 8, 2), rng.uniform(70, 86)
    crop = scene.resize((side, side), box=(x - half_side, y - half_side, x + half_side, y + half_side))
    pixels = np.asarray(crop.filter(ImageFilter.GaussianBlur(rng.uniform(0, 1.2)))) * light
    return Image.fromarray((pixels + rng.normal(0, 4, pixels.shape)).clip(0, 255).astype(np.uint8))
