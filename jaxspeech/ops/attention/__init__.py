"""Attention over padded keys, in a form for each kind of device."""
