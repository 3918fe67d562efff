"""Fixed signal processing: colour, filters, blocks, tiles and metrics."""
