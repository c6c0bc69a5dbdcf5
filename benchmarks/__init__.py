"""Speed against other toolkits. Run `python -m benchmarks` from the top of the repository."""
