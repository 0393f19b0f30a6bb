"""What the report and the gallery share: escaping, number formats and small pictures."""

import base64
import re

from jinja2 import Environment, PackageLoader, StrictUndefined, Template

from curbside.errors import PhotoError
from curbside.images.preview import preview
from curbside.progress import count

_THUMBNAIL_SIDE = 280


def template(name: str) -> Template:
    environment = Environment(
        loader=PackageLoader("curbside.report"),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters |= {
        "count": count,
        "percent": "{:.1%}".format,
        "fine": "{:.2%}".format,
        "number": "{:,}".format,
    }
    environment.filters["tail"] = lambda path: "/".join(re.split(r"[/\\]", path)[-2:])
    return environment.get_template(name)


def thumbnail(path: str) -> str | None:
    try:
        return data_url(preview(path, _THUMBNAIL_SIDE), "image/jpeg")
    except PhotoError:
        return None


def data_url(data: bytes, kind: str) -> str:
    return f"data:{kind};base64,{base64.b64encode(data).decode()}"
