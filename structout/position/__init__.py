"""The position of a text within a grammar: an exact recogniser, whose states have names.

A position is a stack of frames, or a fork of stacks where the text so far has several readings. It holds only what can
still affect the future, and it is never a dead end. So it serves as the key of a mask, and knows how to finish.
"""

from structout.position.stack import Hazard, Position, special_bytes
from structout.position.syntax import is_followable, start

__all__ = ["Hazard", "Position", "is_followable", "special_bytes", "start"]
