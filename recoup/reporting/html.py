"""Self-contained HTML pages and SVG charts. Every value is escaped, and a page loads nothing."""

from functools import cache
from typing import Any

from jinja2 import Environment, PackageLoader, StrictUndefined


def render(template: str, **values: Any) -> str:
    """Fill a template from the `templates` folder."""
    return _environment().get_template(template).render(values)


def number(value: float | None, style: str = ",.0f") -> str:
    """A dash for what is not known."""
    return "\N{EN DASH}" if value is None or value != value else format(value, style)


@cache
def _environment() -> Environment:
    environment = Environment(
        loader=PackageLoader(__package__),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters["number"] = number
    return environment
