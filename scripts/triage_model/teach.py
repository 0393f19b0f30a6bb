"""Step 1 of rebuilding the triage model: large models label the photos that the small one will learn from.

Usage: teach.py DATA WORK. DATA holds listings/ and brands/; WORK gets lessons.parquet.
"""

import sys
from pathlib import Path

import numpy as np
import polars as pl
import torch
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import GroupKFold
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from transformers import AutoModel

from curbside import ConsoleProgress, Settings
from curbside.datasets.allocation import UNASSIGNED, allocate
from curbside.inference.feature_cache import FeatureCache
from curbside.listings.detector import Detector
from curbside.metrics import softmax
from curbside.models.backbone import Backbone
from curbside.models.device import fastest_precision
from curbside.models.hub import download_model
from curbside.models.triage_classes import MIRRORED_VIEWS, USABILITY_CLASSES, VIEWS
from curbside.settings import SPLITS
from curbside.sources.photo_table import concat_photo_tables
from curbside.sources.scan import scan_photos

GIVEN_KINDS = ("usable", "interior", "other")
# The source says only "other"; SigLIP picks among these.
OTHER_KINDS = {
    "close-up or cut off": [
        "a close-up of a car's wheel", "a close-up of a car's headlight", "a close-up of a car's tail light and badge",
        "a close-up of a car's bodywork", "part of a parked car", "a car engine", "the underside of a car",
    ],
    "open doors or missing panels": [
        "a car with its doors open", "a car with its trunk open", "a car with its hood open",
        "a wrecked car with missing parts",
    ],
    "interior": ["the inside of a car's trunk", "car seats", "a car's dashboard"],
    "paperwork": ["a paper document", "a screenshot with text"],
    "no car": ["car keys", "a stack of spare tyres"],
}  # fmt: skip
BFLOAT16 = fastest_precision(torch.device("cpu")) == torch.bfloat16
progress = ConsoleProgress()


def photos_in(data):
    listings, brands = (
        pl.read_csv(data / name, infer_schema=False) for name in ("listings/labels.csv", "brands/train.csv")
    )
    units = listings["listing"].rank("dense").to_numpy().astype(int) - 1
    sides = allocate(
        units,
        (listings["usable"] == "yes").to_numpy().astype(int),
        np.full(units.max() + 1, UNASSIGNED),
        (70, 20, 10),
        0,
    )
    listings = listings.select(
        "listing", "view", path=f"{data}/listings/" + pl.col("path"), given=pl.col("reason").fill_null("usable"),
        split=pl.Series(SPLITS)[sides[units]],
    )  # fmt: skip
    return scan_photos(
        concat_photo_tables(listings, brands.select(path=f"{data}/brands/" + pl.col("path"), split=pl.lit("train"))),
        None,
        progress,
    )


@torch.inference_mode()
def layout_features(photos, work):
    """DINOv2's summary and three columns of its patches, which keep left apart from right: [mirrored, photo]."""
    network = AutoModel.from_pretrained(download_model("facebook/dinov2-small", "that name", progress))
    features = []
    for frames in torch.from_numpy(FeatureCache(work, progress).frames(photos, 168)[:]).split(16):
        pixels = (frames.permute(0, 3, 1, 2) - 115.0) / 58
        with torch.autocast("cpu", torch.bfloat16, enabled=BFLOAT16):
            tokens = network(torch.cat([pixels, pixels.flip(3)])).last_hidden_state.float()
        columns = tokens[:, 1:].view(len(tokens), 12, 3, 4, -1).mean((1, 3)).flatten(1)
        features.append(torch.cat([tokens[:, 0], columns], 1).view(2, len(frames), -1))
        progress.advance("DINOv2", 16 * len(features), len(photos))
    return torch.cat(features, 1).numpy()


def opinions(features, targets, flipped, listings):
    """A probe's probabilities for every photo, out of fold for those with a target, averaged over mirroring."""

    def answer(learn, ask):
        probe = make_pipeline(StandardScaler(), LogisticRegression(C=0.02, max_iter=300))
        probe.fit(np.concatenate(features[:, learn]), np.concatenate([targets[learn], flipped[targets[learn]]]))
        return (probe.predict_proba(features[0, ask]) + probe.predict_proba(features[1, ask])[:, flipped]) / 2

    known = np.flatnonzero(targets >= 0)
    answers = answer(known, slice(None))
    for learn, ask in GroupKFold(4).split(known, groups=listings[known]):
        answers[known[ask]] = answer(known[learn], known[ask])
    agreement = (answers[known].argmax(1) == targets[known]).mean()
    progress.note(f"Out of fold, the teacher agrees with {agreement:.1%} of {len(known)} labels.")
    # Some given labels are wrong, so the teacher gets a say on those photos too.
    answers[known] = 0.45 * answers[known] + 0.55 * np.eye(len(flipped))[targets[known]]
    return answers


def stored(file, compute):
    if not file.exists():
        np.save(file, compute())
    return np.load(file)


def main(data, work):
    work.mkdir(parents=True, exist_ok=True)
    photos = photos_in(data)
    held_out = photos.filter(split="test")["listing"].unique().sort()
    Path(__file__).with_name("test_listings.txt").write_text("\n".join(held_out) + "\n")
    siglip = Backbone(Settings().backbone_name, work / "backbones", progress)
    meaning = FeatureCache(work, progress).outputs(photos, siglip.network)
    layout = stored(work / "dinov2.npy", lambda: layout_features(photos, work))

    def targets(column, names):
        index = pl.col(column).replace_strict(names, range(len(names)), default=-1)
        return photos.select(pl.when(split="train").then(index).otherwise(-1)).to_series().to_numpy()

    listings = photos["listing"].to_numpy()
    both = np.concatenate([layout, np.stack([meaning, meaning])], 2)
    coarse = opinions(both, targets("given", GIVEN_KINDS), np.arange(3), listings)
    views = opinions(layout, targets("view", VIEWS), np.array(MIRRORED_VIEWS), listings)
    kinds = np.zeros((len(photos), len(USABILITY_CLASSES)))
    kinds[:, :2] = coarse[:, :2]
    prompts = [
        (USABILITY_CLASSES.index(kind), f"a photo of {text}.") for kind, texts in OTHER_KINDS.items() for text in texts
    ]
    for (kind, _), share in zip(
        prompts, softmax(150 * meaning @ siglip.describe([text for _, text in prompts]).T).T, strict=True
    ):
        kinds[:, kind] += coarse[:, 2] * share

    def boxes():
        found, outside = np.full((len(photos), 5), np.nan), np.flatnonzero(kinds[:, 1] < 0.6)
        detector = Detector(download_model("facebook/detr-resnet-50", "that name", progress), BFLOAT16)
        for done, (at, box) in enumerate(zip(outside, detector.main_cars(photos["path"][outside]), strict=True)):
            found[at] = box
            progress.advance("DETR", done + 1, len(outside))
        return found

    found = stored(work / "detr.npy", boxes)
    # The probe has seen only sedans, and doubts vans and SUVs. A car that is clear of every edge is not cut off.
    unlabelled = photos["given"].is_null().to_numpy()
    clear = unlabelled & (found[:, 4] > 0.9) & (found[:, :2] > 0.012).all(1) & (found[:, 2:4] < 0.988).all(1)
    kinds[clear, 0] += kinds[clear, 1:3].sum(1)
    kinds[clear, 1:3] = 0
    kinds[unlabelled] = kinds[unlabelled] ** 2 / (kinds[unlabelled] ** 2).sum(1, keepdims=True)
    lessons = photos.select("path", "content", "listing", "split", "given", "view")
    lessons.with_columns(kinds=kinds, views=views, box=found).write_parquet(work / "lessons.parquet")


if __name__ == "__main__":
    main(Path(sys.argv[1]).resolve(), Path(sys.argv[2]))
