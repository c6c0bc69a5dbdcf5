"""How much we take from users' files. Each is far above real use; docs/limits.md lists them."""

LONGEST_LINE = 16_000_000
# In characters after unzipping, of a file that is held whole.
LONGEST_TEXT = 1_000_000_000
DEEPEST_NESTING = 64
LOWEST_SAMPLE_RATE = 1_000
HIGHEST_SAMPLE_RATE = 768_000
