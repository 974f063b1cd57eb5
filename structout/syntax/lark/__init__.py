"""Lark's notation, in two dialects: that of the `lark` package, and that of llguidance.

tree        a grammar as it is written
parse       from the text to that
terminals   what a terminal matches, in each dialect
rivals      the terminals that llguidance's lexer runs side by side
read        from all of that to an expression
"""

from structout.syntax.lark.read import read_lark

__all__ = ["read_lark"]
