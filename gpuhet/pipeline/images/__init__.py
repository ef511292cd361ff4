"""From image files to stored cells, measuring only what the store lacks."""
