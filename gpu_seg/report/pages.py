"""Self-contained HTML pages. Jinja escapes every value that goes into one."""

from base64 import b64encode
from functools import cache
from typing import Any

from jinja2 import Environment, PackageLoader, StrictUndefined

from gpu_seg import __version__
from gpu_seg.io import rendering


def encode_jpeg(image: rendering.RgbImage) -> str:
    """Return `image` as a JPEG in Base64."""
    return b64encode(rendering.encode_image(image, ".jpg")).decode()


def format_number(value: Any) -> str:
    """Format integers in full and floats to three digits. None and NaN give ""."""
    if value is None or value != value:
        return ""
    return f"{value:,.0f}" if isinstance(value, int) or 1e3 <= abs(value) < 1e15 else f"{value:.3g}"


@cache
def get_environment() -> Environment:
    environment = Environment(
        loader=PackageLoader(__package__),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
        auto_reload=False,
        optimized=False,  # constant folding takes longer than rendering one page
    )
    environment.filters["number"] = format_number
    return environment


def render_page(template: str, **values: Any) -> bytes:
    page = get_environment().get_template(template).render(version=__version__, **values)
    return page.encode(errors="backslashreplace")
