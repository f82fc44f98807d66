"""Length units as image files spell them."""

_MICROMETRES = {
    name: factor
    for names, factor in {
        "pm picometer": 1e-6,
        "å angstrom": 1e-4,
        "nm nanometer": 1e-3,
        "um μm micron micrometer": 1.0,
        "mm millimeter": 1e3,
        "cm centimeter": 1e4,
        "in inch": 25_400.0,
        "m meter": 1e6,
    }.items()
    for name in names.split()
}


def get_micrometres(unit: object) -> float | None:
    """Return the micrometres in one `unit`, or None if it is not a known length."""
    name = str(unit).strip().casefold().replace("metre", "meter")  # casefold maps µ to μ
    return _MICROMETRES.get(name.removesuffix("s") if len(name) > 3 else name)
