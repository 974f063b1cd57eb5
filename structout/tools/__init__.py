"""Tool calling: the models' formats, their grammars and parsers, and structural tags."""
