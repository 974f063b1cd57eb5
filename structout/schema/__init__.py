"""JSON Schema of any draft, read once into one normal form."""
