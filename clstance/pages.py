"""Self-contained HTML pages with one look, in which users' text stays text."""

from collections.abc import Iterator
from typing import Any

import jinja2

from clstance.labels import STANCES


def render_page(package: str, template: str, **values: Any) -> Iterator[str]:
    """The pieces of a page from `package`'s `templates` folder, which may extend `base.html`."""
    environment = jinja2.Environment(
        loader=jinja2.ChoiceLoader([jinja2.PackageLoader(name) for name in (package, "clstance")]),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters["percent"] = "{:.0%}".format
    environment.filters["thousands"] = "{:,}".format
    environment.filters["tone"] = lambda label: label if label in STANCES else ""
    return environment.get_template(template).generate(**values)
