"""Size limits on users' files, set far above real use. docs/limits.md lists them."""

LONGEST_LINE = 16_000_000
# The most characters, after unzipping, in a file that is read into memory whole.
LONGEST_TEXT = 1_000_000_000
DEEPEST_NESTING = 64
LOWEST_SAMPLE_RATE = 1_000
HIGHEST_SAMPLE_RATE = 768_000

# The most characters in a YAML file, with every alias expanded.
LONGEST_YAML = 2_000_000
HIGHEST_ARPA_ORDER = 32
MOST_NGRAMS = 2_000_000_000
MOST_TOKENS = 1_000_000
MOST_NEMO_MEMBERS = 10_000
# The most bytes in a .nemo file's config or tokeniser.
LARGEST_NEMO_MEMBER = 64_000_000

# These bound a model's settings.
MOST_LAYERS = 10_000
LARGEST_SIZE = 1_000_000
LONGEST_WINDOW_MS = 1_000
LONGEST_STREAM_HISTORY = 100_000
HIGHEST_RANK = 16_384
# A PyTorch file may share, repeat and compress values, up to this many times its size and the allowance.
MOST_EXPANSION = 100
EXPANSION_ALLOWANCE = 1_000_000
