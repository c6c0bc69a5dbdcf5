"""From network outputs to tokens."""
