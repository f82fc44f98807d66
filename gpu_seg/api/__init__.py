"""The public functions: they validate their arguments, call the pipeline and return."""
