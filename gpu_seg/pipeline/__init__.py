"""The one pipeline: from an image source, through a workflow, to a sink."""
