"""From whatever a caller passes to a spec, and from any spec to its expression."""
