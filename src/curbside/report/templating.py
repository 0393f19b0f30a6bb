"""What the report and the gallery share: escaping, number formats and small pictures."""

import base64
import io
import re

from jinja2 import Environment, PackageLoader, StrictUndefined, Template

from curbside.errors import PhotoError
from curbside.images.decode import decode, read_file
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
        image = decode(read_file(path), _THUMBNAIL_SIDE).image
    except PhotoError:
        return None
    image.thumbnail((_THUMBNAIL_SIDE, _THUMBNAIL_SIDE))
    image.info.clear()  # no comment or position from the original goes into a file that gets passed around
    jpeg = io.BytesIO()
    image.save(jpeg, "JPEG", quality=88)
    return "data:image/jpeg;base64," + base64.b64encode(jpeg.getvalue()).decode()
