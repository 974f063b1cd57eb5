"""Structural tags, in which servers describe tool calls and the text around them."""
