"""The mistakes that people make, derived from a problem's terms. Each is a nearby problem, or a repair."""
