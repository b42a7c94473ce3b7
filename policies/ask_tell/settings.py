"""Lists of the caller's settings, and conversion of a setting to the objective function's argument."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from bbo_env.settings import Setting, validate_setting
from bbo_env.space import Array, Space


def validate_settings(space: Space, settings: Any) -> list[Setting]:
    """Validate one setting, a list of settings or a DataFrame, and return a list."""
    if hasattr(settings, "columns"):
        settings = settings.to_dict("records")
    if is_single_setting(settings):
        settings = [settings]
    return [validate_setting(space, setting) for setting in settings]


def is_single_setting(settings: Any) -> bool:
    """Return whether `settings` is one setting, as opposed to a sequence of settings or a DataFrame."""
    if hasattr(settings, "columns"):
        return False
    if not isinstance(settings, list | tuple | np.ndarray):
        return True
    return not all(isinstance(item, Mapping | list | tuple | np.ndarray) for item in settings)


def to_argument(space: Space, setting: Setting) -> Array | Setting:
    """Copy `setting` into the form that the objective function takes: a dict or an array."""
    return dict(setting) if space.is_named else np.array(list(setting.values()))
