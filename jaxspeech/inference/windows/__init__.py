"""Transcribes with a model that hears a fixed window at a time, as Whisper does."""
