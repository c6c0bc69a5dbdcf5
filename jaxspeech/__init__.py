"""Speech recognition in JAX and Flax."""
