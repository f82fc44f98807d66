"""What the pipeline computes for each tile, and which tables it builds from that."""
