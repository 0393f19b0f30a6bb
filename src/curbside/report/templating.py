"""What the report and the gallery share: the templates' environment, and data URLs."""

import base64
import re
from functools import cache

from jinja2 import Environment, PackageLoader, StrictUndefined, Template

from curbside.formatting import pluralise
from curbside.report.confusion import lay_out_matrix


def template(name: str) -> Template:
    return _environment().get_template(name)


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
        "count": pluralise,
        "percent": "{:.1%}".format,
        "fine": "{:.2%}".format,
        "number": "{:,}".format,
    }
    environment.filters["tail"] = lambda path: "/".join(re.split(r"[/\\]", path)[-2:])
    environment.globals["lay_out_matrix"] = lay_out_matrix
    return environment


def data_url(data: bytes, kind: str) -> str:
    return f"data:{kind};base64,{base64.b64encode(data).decode()}"
