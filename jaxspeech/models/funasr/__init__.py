"""Reads and writes FunASR's model folders, for the families that it has too."""
