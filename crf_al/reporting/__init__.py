"""SVG charts and the HTML report, rendered from the Jinja2 templates in templates/."""

from __future__ import annotations

import functools
from pathlib import Path
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from jinja2 import Environment

_TEMPLATE_DIRECTORY = Path(__file__).with_name("templates")
# The report inlines the review page's theme.css.
_STATIC_DIRECTORY = Path(__file__).parent.parent / "web" / "static"
_MISSING_VALUE = "–"


def render_template(template_name: str, **context: object) -> str:
    """Return the rendered template, in which every string of `context` is escaped."""
    return _build_environment().get_template(template_name).render(context)


@functools.cache
def _build_environment() -> Environment:
    import jinja2  # Imported here so that commands that render nothing start faster.

    environment = jinja2.Environment(
        loader=jinja2.FileSystemLoader([_TEMPLATE_DIRECTORY, _STATIC_DIRECTORY]),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
        keep_trailing_newline=True,
    )
    environment.filters["format_count"] = _format_count
    environment.filters["format_percent"] = _format_percent
    return environment


def _format_count(count: int | None) -> str:
    return _MISSING_VALUE if count is None else f"{count:,}"


def _format_percent(fraction: float | None) -> str:
    """Return 0.875 as "87.5", without a percent sign."""
    return _MISSING_VALUE if fraction is None else f"{100 * fraction:.1f}"
