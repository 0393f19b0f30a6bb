"""Renders the Jinja templates in `templates/`, and embeds files in them as data URLs."""

import base64
import re
from functools import cache

from jinja2 import Environment, PackageLoader, StrictUndefined

from curbside.formatting import pluralise
from curbside.report.confusion_matrix import lay_out_matrix


def render_template(name: str, /, **context: object) -> str:
    """Render a template to HTML, escaping every value in `context`."""
    return _environment().get_template(name).render(context)


def data_url(data: bytes, media_type: str) -> str:
    """Return a URL that contains the data, so that a page needs no other file."""
    return f"data:{media_type};base64,{base64.b64encode(data).decode()}"


@cache  # The environment keeps its compiled templates, which take longer to compile than a small gallery to write.
def _environment() -> Environment:
    environment = Environment(
        loader=PackageLoader("curbside.report"),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters |= {
        "pluralise": pluralise,
        "percent": "{:.1%}".format,
        "precise_percent": "{:.2%}".format,
        "number": "{:,}".format,
        "folder_and_name": lambda path: "/".join(re.split(r"[/\\]", path)[-2:]),
    }
    environment.globals["lay_out_matrix"] = lay_out_matrix
    return environment
