"""The registry that resolves the policy specs of `minimize`, `bbo bench -p` and study files."""

import inspect
import re
import tomllib
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

from bbo_env.errors import InputError, make_unknown_name_error
from bbo_env.plugins import find_plugins, load_object
from bbo_env.policies.base import Policy
lazy from bbo_env.policies.default.config import DefaultConfig
lazy from bbo_env.policies.providers.base import Provider

_LABEL = re.compile(r"([^=:\[]+)=(.+)", re.DOTALL)
_NAME_WITH_OPTIONS = re.compile(r"([^:\[]+)\[(.*)\]", re.DOTALL)
_OBJECT_WITH_OPTIONS = re.compile(r"(.+?:\w+)\[(.*)\]", re.DOTALL)

# If a name ends in a colon, the rest of the spec is the factory's argument. Modules load on first use.
_BUILT_IN_POLICIES = {
    "default": "default:Default",
    "random": "controls:RandomSearch",
    "centre": "controls:Centre",
    "coordinate": "sandbox.program:make_coordinate_search",
    "cma": "baselines.cma_es:CmaEsPolicy",
    "gp": "baselines.gp:GPPolicy",
    "gp-strong": "baselines.gp:StrongGPPolicy",
    "optuna-gp": "baselines.optuna_samplers:make_optuna_gp",
    "optuna-tpe": "baselines.optuna_samplers:make_optuna_tpe",
    "ax": "baselines.ax:AxPolicy",
    "cobyla": "baselines.cobyla:make_cobyla",
    "bobyqa": "baselines.bobyqa:make_bobyqa",
    "ngopt": "baselines.ngopt:make_ngopt",
    "turbo": "baselines.turbo:TurboPolicy",
    "program:": "sandbox.program:load_program",
    "exec:": "external.policy:ExternalPolicy",
    "llm": "llm.policy:ModelPolicy",
    "text:": "llm.policy:load_strategy_policy",
    "harness:": "seals:HarnessPolicy",
    "champion:": "seals:load_champion",
}


def _get_factory_paths() -> dict[str, str]:
    """Return the `module:attribute` path of every built-in and plugin policy, keyed by name."""
    built_in_paths = {name: f"bbo_env.policies.{path}" for name, path in _BUILT_IN_POLICIES.items()}
    return built_in_paths | find_plugins("policies")


def list_policy_names() -> list[str]:
    """Return the names of the built-in and plugin policies."""
    return list(_get_factory_paths())


@dataclass(frozen=True)
class PolicySpec:
    """The parts of `LABEL=TARGET[OPTIONS]`. `label` and `options_text` are "" if they are absent."""

    label: str
    target: str
    options_text: str = ""

    @property
    def unlabelled(self) -> str:
        """The spec without its label."""
        return f"{self.target}[{self.options_text}]" if self.options_text else self.target

    def parse_options(self) -> dict[str, Any]:
        """Return the options, which are written as the contents of a TOML inline table."""
        try:
            (options,) = tomllib.loads(f"options = {{{self.options_text}}}").values()
        except (ValueError, RecursionError) as error:
            raise InputError(
                f"Policy {self.unlabelled!r}: options must be key=value pairs in TOML syntax, such as "
                f'[count=5, flag=true, name="text"]: {str(error).partition(" (at ")[0]}.'
            ) from None
        return options


def parse_policy_spec(spec: str) -> PolicySpec:
    """Split `spec` into its label, target and options.

    The argument of a name that ends in a colon, such as the command of `exec:`, is never split, and neither
    is the path of an existing `file.py`.
    """
    label = ""
    if (match := _LABEL.fullmatch(spec)) and not _starts_with_python_file(spec):
        label, spec = match[1].strip(), match[2].lstrip()
    factory_paths = _get_factory_paths()
    if "".join(spec.partition(":")[:2]) in factory_paths:
        return PolicySpec(label, spec)
    match = _NAME_WITH_OPTIONS.fullmatch(spec)
    if not (match and match[1] in factory_paths):
        match = _OBJECT_WITH_OPTIONS.fullmatch(spec) or match
    return PolicySpec(label, match[1], match[2].strip()) if match else PolicySpec(label, spec)


def _starts_with_python_file(spec: str) -> bool:
    stem, suffix, _ = spec.partition(".py:")
    return bool(suffix) and Path(f"{stem}.py").is_file()


def requires_model(spec: str) -> bool:
    """Return whether the policy named by `spec` calls a language model."""
    target = parse_policy_spec(spec).target
    return target == "llm" or target.startswith(("text:", "harness:"))


def make_policy(spec: str, model: str | Provider | None = None) -> Policy:
    """Build a policy from its spec.

    Args:
        spec: A registered name such as `cma` or `program:FILE`, or `module:Class`, or `file.py:Class`.
            `SPEC[key=value, ...]` passes keyword options, with values in TOML syntax; those of `default` are
            the fields of `DefaultConfig`. A leading `LABEL=` names an arm, and has no effect here.
        model: A model spec or a provider. Only `llm`, `text:` and `harness:` use it.

    Raises:
        InputError: The spec or an option is unknown or invalid, or a required extra or file is missing.
    """
    parsed = parse_policy_spec(spec)
    name, colon, argument = parsed.target.partition(":")
    factory_paths = _get_factory_paths()
    if name + colon not in factory_paths:
        if colon and argument.isidentifier():
            return _load_user_policy(parsed)
        unknown_name_error = make_unknown_name_error("policy", parsed.target, factory_paths)
        raise InputError(f"{unknown_name_error} Name your own as module:Class or file.py:Class.")
    factory = load_object(factory_paths[name + colon])
    if colon:
        factory = partial(factory, argument)
    if requires_model(spec):
        if parsed.options_text:
            raise InputError(f"Policy {parsed.target!r} takes no options.")
        return factory(model=model)
    if parsed.options_text and factory_paths[name] == f"bbo_env.policies.{_BUILT_IN_POLICIES['default']}":
        return factory(DefaultConfig.from_input(parsed.parse_options(), f"Policy {parsed.unlabelled!r}"))
    return _call_factory(factory, parsed)


def _call_factory(factory: Callable[..., Any], spec: PolicySpec) -> Any:
    """Call `factory` with the options of `spec`. An unknown or invalid option raises `InputError`."""
    if not (options := spec.parse_options()):
        return factory()
    parameters = inspect.signature(factory).parameters.values()
    if all(parameter.kind != parameter.VAR_KEYWORD for parameter in parameters):
        valid_names = [
            parameter.name
            for parameter in parameters
            if parameter.kind in (parameter.POSITIONAL_OR_KEYWORD, parameter.KEYWORD_ONLY)
        ]
        if not valid_names:
            raise InputError(f"Policy {spec.target!r} takes no options: got {', '.join(options)}.")
        if unknown_names := [name for name in options if name not in valid_names]:
            raise make_unknown_name_error(f"{spec.target} option", unknown_names[0], valid_names)
    try:
        return factory(**options)
    except InputError:
        raise
    except (TypeError, ValueError) as error:
        raise InputError(f"Policy {spec.unlabelled!r} has invalid options: {error}") from None


def _load_user_policy(spec: PolicySpec) -> Policy:
    factory = load_object(spec.target)
    try:
        if not (spec.options_text and callable(factory)):
            inspect.signature(factory).bind()
    except TypeError as error:
        raise InputError(
            f"Policy {spec.target!r} must be a class or function without arguments, unless they are given as "
            f"SPEC[key=value]: {error}."
        ) from None
    policy = _call_factory(factory, spec)
    if not (hasattr(policy, "reset") and hasattr(policy, "act")):
        raise InputError(f"Policy {spec.target!r} needs the methods reset(task, seed) and act(observation).")
    return policy
