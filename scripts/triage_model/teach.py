"""Step 1 of rebuilding the triage model: large models label the photos that the small one will learn from.

Usage: teach.py DATA WORK. DATA holds listings/ and brands/. The labels are written to WORK/teacher_labels.parquet.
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

PUBLISHED_CLASSES = ("usable", "interior", "other")
# The published labels say only "other", so SigLIP chooses a reason with these prompts.
PROMPTS_FOR_OTHER = {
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


def load_photos(data):
    """Scan the photos of `listings`, split by listing, and those of `brands`, which are all for training."""
    listings, brands = (
        pl.read_csv(data / name, infer_schema=False) for name in ("listings/labels.csv", "brands/train.csv")
    )
    units = listings["listing"].rank("dense").to_numpy().astype(int) - 1
    splits = allocate(
        units,
        (listings["usable"] == "yes").to_numpy().astype(int),
        np.full(units.max() + 1, UNASSIGNED),
        (70, 20, 10),
        0,
    )
    listings = listings.select(
        "listing", "view", path=f"{data}/listings/" + pl.col("path"), given=pl.col("reason").fill_null("usable"),
        split=pl.Series(SPLITS)[splits[units]],
    )  # fmt: skip
    return scan_photos(
        concat_photo_tables(listings, brands.select(path=f"{data}/brands/" + pl.col("path"), split=pl.lit("train"))),
        None,
        progress,
    ).collect()


@torch.inference_mode()
def layout_features(photos, work):
    """Return DINOv2 features that tell left from right, as [plain or mirrored, photo, feature].

    They are the class token, and the mean of the patch tokens in each of three vertical strips.
    """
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


def soft_labels(features, targets, mirror_map, listings):
    """Return a linear probe's [photo, class] probabilities, averaged over each photo and its mirror image.

    `targets` is -1 for an unlabelled photo. A labelled photo gets its out-of-fold prediction mixed with its label.
    """

    def fit_and_predict(train_rows, query_rows):
        probe = make_pipeline(StandardScaler(), LogisticRegression(C=0.02, max_iter=300))
        probe.fit(
            np.concatenate(features[:, train_rows]),
            np.concatenate([targets[train_rows], mirror_map[targets[train_rows]]]),
        )
        return (
            probe.predict_proba(features[0, query_rows]) + probe.predict_proba(features[1, query_rows])[:, mirror_map]
        ) / 2

    known = np.flatnonzero(targets >= 0)
    probabilities = fit_and_predict(known, slice(None))
    for train_rows, query_rows in GroupKFold(4).split(known, groups=listings[known]):
        probabilities[known[query_rows]] = fit_and_predict(known[train_rows], known[query_rows])
    agreement = (probabilities[known].argmax(1) == targets[known]).mean()
    progress.note(f"Out of fold, the teacher agrees with {agreement:.1%} of {len(known)} labels.")
    # Some given labels are wrong, so the teacher gets a say on those photos too.
    probabilities[known] = 0.45 * probabilities[known] + 0.55 * np.eye(len(mirror_map))[targets[known]]
    return probabilities


def load_or_compute(file, compute):
    """Load an array from a file, computing and saving it first if the file is missing."""
    if not file.exists():
        np.save(file, compute())
    return np.load(file)


def main(data, work):
    """Label every photo's usability, view and box, and record which listings are held out for testing."""
    work.mkdir(parents=True, exist_ok=True)
    photos = load_photos(data)
    held_out = photos.filter(split="test")["listing"].unique().sort()
    Path(__file__).with_name("test_listings.txt").write_text("\n".join(held_out) + "\n")
    siglip = Backbone(Settings().backbone_name, work / "backbones", progress)
    siglip_embeddings = FeatureCache(work, progress).outputs(photos, siglip.network)
    layout = load_or_compute(work / "dinov2.npy", lambda: layout_features(photos, work))

    def training_targets(column, names):
        index = pl.col(column).replace_strict(names, range(len(names)), default=-1)
        return photos.select(pl.when(split="train").then(index).otherwise(-1)).to_series().to_numpy()

    listings = photos["listing"].to_numpy()
    combined = np.concatenate([layout, np.stack([siglip_embeddings, siglip_embeddings])], 2)
    coarse = soft_labels(combined, training_targets("given", PUBLISHED_CLASSES), np.arange(3), listings)
    views = soft_labels(layout, training_targets("view", VIEWS), np.array(MIRRORED_VIEWS), listings)
    usability = np.zeros((len(photos), len(USABILITY_CLASSES)))
    usability[:, :2] = coarse[:, :2]
    prompts = [
        (USABILITY_CLASSES.index(reason), f"a photo of {text}.")
        for reason, texts in PROMPTS_FOR_OTHER.items()
        for text in texts
    ]
    for (reason, _), share in zip(
        prompts, softmax(150 * siglip_embeddings @ siglip.embed_texts([text for _, text in prompts]).T).T, strict=True
    ):
        usability[:, reason] += coarse[:, 2] * share

    def detect_boxes():
        detections, exterior_rows = np.full((len(photos), 5), np.nan), np.flatnonzero(usability[:, 1] < 0.6)
        detector = Detector(download_model("facebook/detr-resnet-50", "that name", progress), "cpu", BFLOAT16)
        for done, found in enumerate(detector.find_main_cars(photos["path"][exterior_rows]), 1):
            detections[exterior_rows[done - 1]] = found
            progress.advance("DETR", done, len(exterior_rows))
        return detections

    detections = load_or_compute(work / "detr.npy", detect_boxes)
    # The probe has seen only sedans, and doubts vans and SUVs. A car that is clear of every edge is not cut off.
    unlabelled = photos["given"].is_null().to_numpy()
    clear = (
        unlabelled & (detections[:, 4] > 0.9) & (detections[:, :2] > 0.012).all(1) & (detections[:, 2:4] < 0.988).all(1)
    )
    usability[clear, 0] += usability[clear, 1:3].sum(1)
    usability[clear, 1:3] = 0
    usability[unlabelled] = usability[unlabelled] ** 2 / (usability[unlabelled] ** 2).sum(1, keepdims=True)
    labels = photos.select("path", "content", "listing", "split", "given", "view")
    labels.with_columns(kinds=usability, views=views, box=detections).write_parquet(work / "teacher_labels.parquet")


if __name__ == "__main__":
    main(Path(sys.argv[1]).resolve(), Path(sys.argv[2]))
