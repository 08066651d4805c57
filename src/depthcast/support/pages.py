"""Pages from the package's Jinja2 templates. In HTML, every value is escaped."""

from pathlib import Path
from typing import Any

import jinja2

_TEMPLATES = jinja2.Environment(
    loader=jinja2.FileSystemLoader(Path(__file__).parents[1]),
    autoescape=jinja2.select_autoescape(),
    undefined=jinja2.StrictUndefined,
    trim_blocks=True,
    lstrip_blocks=True,
)


def render(template: str, **values: Any) -> bytes:
    """`template` is a path in the package."""
    return _TEMPLATES.get_template(template).render(values).encode(errors="replace")  # a file name may not be Unicode
