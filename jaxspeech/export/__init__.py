"""Models for other toolkits and runtimes.

A format is a module with `write(bundle, folder)`. It gets the model as it is stored, with any adapter
unmerged, and an empty folder that takes its final name only if `write` returns.
"""
