"""From tools and a format to the expression that allows their calls."""
