"""Reading what microscopes write, and storing results."""
