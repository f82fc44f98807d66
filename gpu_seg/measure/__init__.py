"""Table columns: morphology, intensity, image quality and usability."""
