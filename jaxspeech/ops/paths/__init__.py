"""Exact sums over the CTC paths of weighted graphs."""
