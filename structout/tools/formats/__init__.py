"""How each family of models writes a call. The grammar, the parser and detection are all made from these tables."""
