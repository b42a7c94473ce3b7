"""The check for a policy's optional dependencies, which runs before its first step."""

from importlib.util import find_spec

from bbo_env.errors import InputError


def require_extra(module: str, extra: str, policy_name: str) -> None:
    """Raise `InputError` unless `module` is installed. The message names the package `extra` to install."""
    if find_spec(module) is None:
        raise InputError(f"Policy {policy_name!r} needs {module}: install bbo-env with the extra `{extra}`.")
