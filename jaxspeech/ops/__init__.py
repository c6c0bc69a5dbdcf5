"""Pure array functions."""

# Finite, so that sums and differences of it are never NaN.
LOG_ZERO = -1e30
