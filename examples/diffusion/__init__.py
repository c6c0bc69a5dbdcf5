"""A model that has nothing to do with speech, trained through the public API alone."""
