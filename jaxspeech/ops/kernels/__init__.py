"""What our Pallas kernels share: running on each device's own rows, and a trial before first use."""
