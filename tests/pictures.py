"""Small pictures and datasets for tests."""

import csv
import io
import json
from dataclasses import replace

import numpy as np
import polars as pl
from PIL import Image

from curbside.datasets.build import find_related_photos, split_dataset
from curbside.datasets.draft import draft_dataset
from curbside.progress import SILENT
from curbside.settings import Settings
from curbside.sources.read import read_source
from curbside.sources.scan import scan_photos


def picture(seed, size=(96, 64)):
    """Smooth random colours: unlike the picture of any other seed."""
    patches = np.random.default_rng(seed).integers(0, 256, (6, 8, 3), dtype=np.uint8)
    return Image.fromarray(patches).resize(size, Image.Resampling.BICUBIC)


def encoded(image, format="JPEG", **options):
    stream = io.BytesIO()
    image.save(stream, format, **options)
    return stream.getvalue()


def put(folder, *names, first_seed=0):
    """Save a different picture under each name."""
    for seed, name in enumerate(names, first_seed):
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        picture(seed).save(folder / name)
    return folder


def class_folders(folder, classes=("a", "b"), each=20, first_seed=0):
    return put(folder, *(f"{name}/{n}.png" for name in classes for n in range(each)), first_seed=first_seed)


def listed(source, store=None, **settings):
    return read_source(source, Settings.load(**settings), store)


def dataset_of(source, test=None, placed=None, **settings):
    chosen = Settings.load(**settings)
    draft = draft_dataset(listed(source, **settings), test and listed(test, **settings), chosen)
    draft = find_related_photos(replace(draft, files=scan_photos(draft.files, None, SILENT)), None, SILENT)
    nothing = pl.LazyFrame(schema={"content": pl.String, "split": pl.String})
    return split_dataset(draft, placed.photos().select("content", "split").unique() if placed else nothing, chosen)


def column(files, name, under):
    """A column by each file's path below a folder."""
    paths = [path.removeprefix(f"{under}/") for path in files["path"]]
    return dict(zip(paths, files[name], strict=True))


def rows_of(path):
    with open(path, encoding="utf-8", newline="") as file:
        return list(csv.DictReader(file))


def tinted(folder, each=30, first_seed=0):
    """Red, green and blue pictures, which even a backbone of random weights tells apart. Returns a table of them."""
    folder.mkdir(parents=True, exist_ok=True)
    colours = ["red", "green", "blue"] * each
    paths = [str(folder / f"{seed * 7919}x.png") for seed in range(first_seed, first_seed + len(colours))]
    for seed, (colour, path) in enumerate(zip(colours, paths, strict=True), first_seed):
        Image.blend(picture(seed), Image.new("RGB", (96, 64), colour), 0.6).save(path)
    return pl.DataFrame({"path": paths, "truth": colours})


def tiny_siglip(folder, width=32, **vision):
    """Save a SigLIP of one block and random weights, unless `vision` gives other sizes. Returns its folder."""
    import torch
    import transformers
    from tokenizers import Tokenizer, models, pre_tokenizers

    small = {"hidden_size": width, "intermediate_size": width, "num_hidden_layers": 1, "num_attention_heads": 2}
    text = {"vocab_size": 4, "max_position_embeddings": 12, "bos_token_id": None, "eos_token_id": None}
    torch.manual_seed(0)
    vision = small | {"image_size": 32, "patch_size": 8} | vision
    config = transformers.SiglipConfig(text_config=small | text, vision_config=vision)
    transformers.SiglipModel(config).save_pretrained(folder)
    words = Tokenizer(models.WordLevel({"?": 0, "pad": 1, "red": 2, "blue": 3}, "?"))
    words.pre_tokenizer = pre_tokenizers.Whitespace()
    transformers.PreTrainedTokenizerFast(tokenizer_object=words, pad_token="pad").save_pretrained(folder)
    size = dict.fromkeys(["height", "width"], vision["image_size"])
    preprocessing = {"size": size, "image_mean": [0.5] * 3, "image_std": [0.5] * 3}
    (folder / "preprocessor_config.json").write_text(json.dumps(preprocessing))
    return str(folder)
