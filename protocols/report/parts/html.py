"""Rendering of self-contained HTML pages, without scripts or network requests."""

from jinja2 import ChoiceLoader, Environment, PackageLoader, StrictUndefined
from markupsafe import Markup

from bbo_env.protocols.report.parts import formatting


def render_page(package: str, template: str, **context: object) -> str:
    """Render a Jinja template, escaping HTML and control characters in all substituted strings.

    Args:
        package: Package whose `templates` directory holds `template`.
        template: File name of the template. It may extend base.html and import macros.html.
        **context: Template variables.
    """
    environment = Environment(
        loader=ChoiceLoader([PackageLoader(package), PackageLoader(__package__)]),
        autoescape=True,
        undefined=StrictUndefined,
        finalize=_escape_value,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters.update(
        format_number=formatting.format_number,
        truncate_middle=formatting.truncate_middle,
        format_count=formatting.format_count,
    )
    environment.globals["split_badges"] = formatting.split_badges
    return environment.get_template(template).render(context)


def _escape_value(value: object) -> object:
    if isinstance(value, str) and not isinstance(value, Markup):
        return formatting.escape_control_characters(value)
    return value
