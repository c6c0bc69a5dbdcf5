"""Audio, manifests, the batch plan and the loader."""
