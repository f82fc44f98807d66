"""Writers of the files of a result."""
