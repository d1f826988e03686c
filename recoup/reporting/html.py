"""Renders self-contained HTML pages and SVG charts. Every value is escaped."""

import math
from functools import cache
from typing import Any

from jinja2 import Environment, PackageLoader, StrictUndefined

from recoup.reporting.feature_labels import labelled_importance


def render(template: str, **values: Any) -> str:
    """Render a template from the `templates` folder. An undefined name raises an error."""
    return _environment().get_template(template).render(values)


def format_number(value: float | None, style: str = ",.0f") -> str:
    """Format a number, or return a dash if it is None or NaN."""
    return "\N{EN DASH}" if value is None or math.isnan(value) else format(value, style)


@cache
def _environment() -> Environment:
    environment = Environment(
        loader=PackageLoader(__package__),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters["number"] = format_number
    environment.filters["labelled_importance"] = labelled_importance
    return environment
