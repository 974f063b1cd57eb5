"""One regex dialect: parsed once into terms, which every backend prints and the position follows."""
