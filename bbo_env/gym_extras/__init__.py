"""Rendering and pickling support for the Gymnasium environments."""
