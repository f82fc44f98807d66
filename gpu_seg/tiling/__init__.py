"""The tile grid, batches of tiles, and the stitching of objects across seams."""
