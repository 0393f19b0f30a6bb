"""What the name of one folder or file suggests: a split, a batch, a recording, a listing or unlabelled photos."""

import re
from typing import NamedTuple

from curbside.names import normalise_name

# Numbered names such as these may restart in each split, so one that recurs needn't be the same thing.
COUNTER = r"(?i)^([a-z]{2,}[ _#-]?\d{1,5}|0\d+)$"
# This matches a name that looks like the id of a listing or recording. It doesn't match four digits, which may be a
# year or a Peugeot model, or five digits with a leading zero, which may be a GTSRB class.
LISTING_ID = (
    r"(?i)^(.*\d{6,}.*|[1-9]\d{4}|[0-9a-f-]{6,}|[a-hj-npr-z0-9]{12}\d{5}"
    r"|(listing|advert|ad|id|lot|item|offer|stock|vin|car|vehicle|track|drive|seq|clip|video)[ _#-]?\d+)$"
)
# These classes look like listing ids: WordNet's ids, as in ImageNet, and ranges of years or of round numbers.
CLASS_CODE = r"^(n\d{8}([ _-].*)?|(19|20)\d\d-(19|20)\d\d|(0|\d*0[01]|\d0)-\d*(\d0|99))$"
# These look like ids or batches, and are also ordinary names for classes.
ID_OR_CLASS = r"(?i)^(car|vehicle|part)[ _#-]?(\d|[a-z])$"
# A batch is an arbitrary part of a collection, such as `batch_a`, `cars-part2`, `images_001` or a camera's `100CANON`.
BATCH = (
    r"(?i)^((.*[ _-])?(batch|shard|part|chunk|fold|upload|export|download|dump)"
    r"([ _#-]*\d+([ _-]*of[ _-]*\d+)?|[ _-][a-z])"
    r"|(images?|imgs?|photos?|pics|data|(data|sub)?set|folder|archive|new folder)[ _-]*\(?\d+\)?"
    r"|[1-9]\d\d(canon|nikon|apple|gopro|media|msdcf|andro|olymp|_pana|_fuji))$"
)
# A recording holds photos that were taken together, and is named by a date or like `session_2`.
RECORDING = (
    r"(?i)^((.*[ _-])?(19|20)\d\d[ _.-](0[1-9]|1[0-2])[ _.-][0-3]\d([ _T-].*)?|(19|20)\d\d[ _.-](0[1-9]|1[0-2])"
    r"|[0-3]?\d[_.-][0-3]?\d[_.-](19|20)\d\d|(session|day|week|run|trip|cam|camera)[ _#-]?\d+)$"
)
# A folder of one of these names holds a whole collection, so a sibling such as `masks` is unlikely to be a class.
COLLECTION = r"(?i)^((jpeg)?images|imgs?|data(set)?)$"
# Training tools write their plots and sample images below these paths, often beside the class folders.
TOOL_OUTPUT = r"(.*/)?(runs/(classify|detect|segment|pose|obb|[^/]+/exp\d*)|wandb|mlruns|lightning_logs)(/|$)"
_SPLIT_WORDS = {
    "train": "train(?:val|ing)?|entrenamiento|treino|treinamento",
    "validation": "val(?:id(?:ation|ate|ating|aci[oó]n)?)?|dev|eval(?:uation)?",
    "test": "test(?:ing|e)?|holdout|prueba",
}
_SPLIT_WORD = re.compile("|".join(f"(?P<{split}>{words})" for split, words in _SPLIT_WORDS.items()), re.IGNORECASE)
# These words say nothing about what a folder holds, so `train_images` and `Test Set 2` are a pair.
_FILLER = r"(?:final|seg|sets?|data|images?|imgs?|photos?|pictures?|pics|files|split|s?daten|s?bilder|v?\d)*"
_UNLABELLED = (
    r"no(?:labels?|class)|(?:un|not|non)(?:labell?ed|sorted|classified|categori[sz]ed|tagged|annotated|assigned)"
    r"|unlabel|to(?:label|sort|classify|annotate|belabell?ed|besorted)"
)


class SplitName(NamedTuple):
    """The split that a name mentions, and the rest of the name, such as `cars` for `cars_train_2017`."""

    split: str
    rest: str


def parse_split_name(name: str) -> str | None:
    """Return the split that a whole name such as `Training Set` or `val2017` stands for, or None."""
    found = find_split_word(name)
    return found.split if found and not found.rest else None


def find_split_word(name: str) -> SplitName | None:
    """Return the split that a word of the name stands for, or None. `carsTrain` has such a word, and `Trainer` none."""
    if not _SPLIT_WORD.search(name):
        return None
    words = re.findall(r"[^\W\d_]+|\d+", re.sub(r"(?<=[a-z])(?=[A-Z])", " ", name))
    for index, word in reversed(list(enumerate(words))):
        if match := re.fullmatch(f"(?i){_FILLER}(?:{_SPLIT_WORD.pattern}){_FILLER}", word):
            rest = " ".join(words[:index] + words[index + 1 :])
            if match.lastgroup == "validation" and parse_split_name(rest) == "train":
                return SplitName("train", "")  # `train_val` holds everything but the test split.
            return SplitName(str(match.lastgroup), "" if re.fullmatch(_FILLER, normalise_name(rest)) else rest)
    return None


def find_split_text(name: str) -> SplitName | None:
    """Return the split whose name occurs anywhere in a name, as in `carstrain`. That alone is weak evidence."""
    if found := find_split_word(name):
        return found
    match = _SPLIT_WORD.search(name)
    return SplitName(str(match.lastgroup), name[: match.start()] + name[match.end() :]) if match else None


def is_unlabelled_name(name: str) -> bool:
    """Return whether a name says that its photos have no label. `unknown` and `other` don't: they may be classes."""
    return re.fullmatch(f"{_FILLER}(?:{_UNLABELLED}){_FILLER}", normalise_name(name)) is not None


def may_be_misread(name: str) -> bool:
    """Return whether a class folder with this name could be taken for something other than a class."""
    has_pattern = any(re.match(pattern, name) for pattern in (LISTING_ID, BATCH, RECORDING, COLLECTION, TOOL_OUTPUT))
    return has_pattern or is_unlabelled_name(name) or find_split_text(name) is not None
