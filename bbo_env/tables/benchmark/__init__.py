"""Benchmark environments built from tables of past experiments."""
