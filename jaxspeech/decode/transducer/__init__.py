"""Searches and forced alignment for RNN-T and TDT transducers, on the device and in fixed shapes."""
