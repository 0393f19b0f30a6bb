"""The names of car makes, and a search for them in class names."""

import re
import unicodedata
from itertools import pairwise

MAKES = (
    *("Abarth", "Acura", "Alfa Romeo", "Aston Martin", "Audi", "Bentley", "BMW", "Bugatti", "Buick", "BYD"),
    *("Cadillac", "Changan", "Chery", "Chevrolet", "Chrysler", "Citroën", "Cupra", "Dacia", "Daewoo", "Daihatsu"),
    *("Dodge", "Ferrari", "Fiat", "Ford", "Geely", "Genesis", "GMC", "Great Wall", "Haval", "Holden", "Honda"),
    *("Hummer", "Hyundai", "Infiniti", "Isuzu", "Iveco", "Jaguar", "Jeep", "Kia", "Lada", "Lamborghini", "Lancia"),
    *("Land Rover", "Lexus", "Lincoln", "Lotus", "Mahindra", "Maserati", "Mazda", "McLaren", "Mercedes-Benz"),
    *("Mercury", "MG", "Mini", "Mitsubishi", "Nissan", "Opel", "Peugeot", "Polestar", "Pontiac", "Porsche", "Ram"),
    *("Renault", "Rivian", "Rolls-Royce", "Rover", "Saab", "Saturn", "Scion", "Seat", "Škoda", "Smart", "SsangYong"),
    *("Subaru", "Suzuki", "Tata", "Tesla", "Toyota", "Vauxhall", "Volkswagen", "Volvo"),
)
_NICKNAMES = {
    "Alfa": "Alfa Romeo",
    "Benz": "Mercedes-Benz",
    "Chevy": "Chevrolet",
    "Mercedes": "Mercedes-Benz",
    "Range Rover": "Land Rover",
    "VAZ": "Lada",
    "VW": "Volkswagen",
}


def _ascii_words(text: str) -> list[str]:
    return re.findall("[a-z]+", unicodedata.normalize("NFKD", text).encode("ascii", "ignore").decode().lower())


_MAKE_BY_NAME = {make: make for make in MAKES} | _NICKNAMES
_MAKE_BY_SPELLING = {"".join(_ascii_words(name)): make for name, make in _MAKE_BY_NAME.items()}


def find_makes(name: str) -> set[str]:
    """Return the makes in a name such as `2016 land_rover Defender`, ignoring case, accents and separators."""
    words = _ascii_words(name)
    spellings = [*words, *map("".join, pairwise(words))]
    return {_MAKE_BY_SPELLING[spelling] for spelling in spellings if spelling in _MAKE_BY_SPELLING}
