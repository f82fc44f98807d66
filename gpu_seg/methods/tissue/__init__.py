"""Gonzalez's two ways to make watershed markers for textured tissue.

Either a class from `clustering` or the rules of `fuzzy` say which pixels look like the object.
As published, that mask becomes the markers. By default it only trains the model of `appearance`,
which draws the mask, and `stain` first evens out the stain's strength across the slide.
"""
