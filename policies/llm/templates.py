"""Prompt templates. They only substitute `$name`, so a template from an untrusted seal cannot run code."""

from collections.abc import Iterable, Mapping
from importlib.resources import files
from string import Template

from bbo_env.errors import InputError

Templates = Mapping[str, str]


def load_packaged_templates(package: str = "bbo_env.policies.llm") -> dict[str, str]:
    """Read the templates in the `prompts` directory of `package`, keyed by file name without `.txt`."""
    paths = sorted((files(package) / "prompts").iterdir(), key=lambda path: path.name)
    return {path.name.removesuffix(".txt"): path.read_text(encoding="utf-8").strip() for path in paths}


def render_template(templates: Templates, name: str, /, **values: object) -> str:
    """Substitute `values` into the template `name`. Placeholders without a value are left unchanged."""
    if name not in templates:
        raise InputError(f"The run's prompt templates lack {name!r}.")
    return Template(templates[name]).safe_substitute(values)


def format_number(value: float) -> str:
    """Format `value` for a prompt, with 6 significant digits."""
    return f"{value + 0.0:.6g}"  # adding 0.0 converts -0.0 to 0.0


def format_vector(values: Iterable[float]) -> str:
    """Format `values` for a prompt, as a list in square brackets."""
    return f"[{', '.join(map(format_number, values))}]"
