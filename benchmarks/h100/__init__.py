"""Compiles the models for an H100 on a machine that has none, and counts what they would do."""
