"""Count what plain `predict` marks unsure, on photos from other sources than the model's.

    curbside run DATA/brands/train.csv --label brand --preset cars --test DATA/brands/test.csv --name brands
    curbside run DATA/gtsrb/train.csv --label sign --preset gtsrb --effort quick --test DATA/gtsrb/test.csv --name signs
    python benchmarks/unsure.py DATA --brands brands --signs signs

The rule and its constants were chosen without `inventory` and without GTSRB's test set.
"""

import argparse
import json
import re
from pathlib import Path

import polars as pl

from curbside import Workspace
from curbside.models.makes import find_makes

# The dealer of `pickups` names most folders by the model alone. These makes are model-labelled from those names.
PICKUP_MAKES = {
    "Fiat": "fiat|fastback",
    "Ford": "ford|maverik|raptor|ecosport|focus|mustang",
    "Nissan": "frontier",
    "Peugeot": "307",
    "Ram": "rampage",
    "Renault": "oroch",
    "Toyota": "hilux|srx",
    "Volkswagen": "amarok|comfortline|higline|polo|t-cross|taos|^up$",
}
NON_CARS_SAMPLED = 100


def photos_in(folder):
    return sorted(path for path in folder.rglob("*") if path.suffix.lower() in (".jpg", ".jpeg", ".png", ".webp"))


def listed(table, field):
    return [(table.parent / path, name) for path, name in pl.read_csv(table).select("path", field).rows()]


def car_sources(data):
    """For each source, its photos, each with a text that names its make."""
    inventory = json.loads((data / "inventory/data/inventory.json").read_text())
    return {
        "inventory": [
            (data / "inventory/public" / path.lstrip("/"), car["make"]) for car in inventory for path in car["images"]
        ],
        "brands/test": listed(data / "brands/test.csv", "brand"),
        "dealer": [(path, path.parent.name) for path in photos_in(data / "dealer")],
        "pickups": [
            (path, make)
            for path in photos_in(data / "pickups")
            for make, pattern in PICKUP_MAKES.items()
            if re.search(pattern, path.parent.name.lower())
        ],
        "listings": listed(data / "listings/labels.csv", "make"),
        "cars196": listed(data / "cars196/test.csv", "car"),
    }


def share(flags):
    return f"{flags.mean():.1%} of {len(flags):,}" if len(flags) else "none"


def report_makes(model, source, photos):
    answers = Workspace().predict(model, [path for path, _ in photos], probabilities=True)
    classes = {column.removeprefix("p_") for column in answers.columns if column.startswith("p_")}
    makes = {str(path): find_makes(name) for path, name in photos}
    rows = answers.select("path", "label").rows()
    answers = answers.with_columns(
        known=pl.Series([bool(makes[path] & classes) for path, _ in rows]),
        right=pl.Series([label in makes[path] for path, label in rows]),
    )
    usable = answers.filter(usable="yes")
    print(
        f"{source}: known makes answered {share(usable.filter('known')['unsure'] == 'no')}",
        f"(right {share(usable.filter('known', unsure='no')['right'])});",
        f"unknown makes flagged {share(usable.filter(~pl.col('known'))['unsure'] == 'yes')};",
        f"unusable photos flagged {share(answers.filter(usable='no')['unsure'] == 'yes')}",
        flush=True,
    )


def report_flagged(model, source, paths):
    print(f"{source}: flagged {share(Workspace().predict(model, paths)['unsure'] == 'yes')}", flush=True)


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("data", type=lambda path: Path(path).resolve())
    parser.add_argument("--brands", help="a model of the brands set")
    parser.add_argument("--signs", help="a model of GTSRB")
    arguments = parser.parse_args()
    if arguments.signs:
        print("The sign model")
        for source in ("gtsrb/test", "brands", "listings", "inventory", "roads", "scenes"):
            report_flagged(arguments.signs, source, photos_in(arguments.data / source))
    if arguments.brands:
        print("The brands model")
        for source, photos in car_sources(arguments.data).items():
            report_makes(arguments.brands, source, photos)
        for source in ("gtsrb/test", "roads", "scenes"):
            paths = photos_in(arguments.data / source)
            report_flagged(arguments.brands, source, paths[:: len(paths) // NON_CARS_SAMPLED][:NON_CARS_SAMPLED])


if __name__ == "__main__":
    main()
