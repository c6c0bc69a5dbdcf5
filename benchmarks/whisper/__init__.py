"""Whisper's speed, agreement with transformers, and behaviour on silence and long recordings."""
