"""Rewrite the tables of `docs/settings.md` from the declarations in `Settings`. A test checks that they are current."""

import re
import typing
from pathlib import Path

from curbside.cli.command import option_flags
from curbside.options import Declaration
from curbside.settings import DECLARATIONS

PAGE = Path(__file__).parents[1] / "docs" / "settings.md"
# A table is written between a comment that names its section and a closing comment.
_TABLE = re.compile(r"(<!-- settings: (.+?) -->\n).*?(<!-- end -->)", re.DOTALL)


def with_current_tables(page: str) -> str:
    """Return the page with each of its tables generated again."""
    return _TABLE.sub(lambda match: f"{match[1]}{_table(match[2])}{match[3]}", page)


def _table(section: str) -> str:
    rows = [_row(name, setting) for name, setting in DECLARATIONS.items() if setting.option.section == section]
    return "| setting | option | default | meaning |\n|---|---|---|---|\n" + "".join(rows)


def _row(name: str, setting: Declaration) -> str:
    option, meaning = setting.option, setting.option.help
    flag = f"`{' '.join(filter(None, [option_flags(name, setting)[0], option.metavar]))}`"
    if typing.get_origin(setting.hint) is typing.Literal:
        meaning += f" One of {', '.join(f'`{choice}`' for choice in typing.get_args(setting.hint))}."
    if option.limits and "0..1" not in (option.metavar or "") and option.limits[0] > 0:
        meaning += f" From {option.limits[0]:,} to {option.limits[1]:,}."
    default = setting.describe_default() or ("off" if setting.default is False else "")
    cells = [f"`{name}`", flag if option.on_command_line else "", default, meaning]
    return "| " + " | ".join(cell.replace("|", r"\|") for cell in cells) + " |\n"


if __name__ == "__main__":
    PAGE.write_text(with_current_tables(PAGE.read_text(encoding="utf-8")), encoding="utf-8")
