"""Pickling of an environment during an episode, when its objective is a closure."""

import io
import pickle
from typing import Any, Self

import cloudpickle


class Picklable:
    """A mixin that serialises attributes with cloudpickle. They may contain references to the object."""

    def __getstate__(self) -> bytes:
        stream = io.BytesIO()
        _AttributePickler(stream, self).dump(vars(self))
        return stream.getvalue()

    def __setstate__(self, state: bytes) -> None:
        vars(self).update(_AttributeUnpickler(io.BytesIO(state), self).load())

    def __copy__(self) -> Self:
        clone = object.__new__(type(self))
        vars(clone).update(vars(self))
        return clone


class _AttributePickler(cloudpickle.Pickler):
    """Writes references to `owner` as a persistent id, which prevents infinite recursion."""

    def __init__(self, stream: io.BytesIO, owner: object) -> None:
        super().__init__(stream)
        self._owner = owner

    def persistent_id(self, value: object) -> str | None:
        return "owner" if value is self._owner else None


class _AttributeUnpickler(pickle.Unpickler):
    """Resolves the persistent id to `owner`."""

    def __init__(self, stream: io.BytesIO, owner: object) -> None:
        super().__init__(stream)
        self._owner = owner

    def persistent_load(self, name: Any) -> object:
        return self._owner
