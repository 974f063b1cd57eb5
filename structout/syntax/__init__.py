"""The one grammar form that every spec becomes, and the readers that make it."""
