"""One HTML page that compares runs. It holds all that it shows, and no script."""
