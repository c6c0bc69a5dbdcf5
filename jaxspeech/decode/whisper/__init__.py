"""Whisper's control tokens, and its search."""
