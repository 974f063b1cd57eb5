"""The recogniser: where a text stands within a grammar, and what may come next.

position   a stack of frames, or a fork of stacks where the text has several readings
encoding   from bytes to characters: UTF-8, and the escapes of JSON strings
lexemes    the frames that hold no other: strings, numbers, literals and whitespace
objects, arrays, values, layout    the frames of JSON
seen       the keys and items that must not be repeated
groups     the frames of sequences, alternatives, loops and rules
search     looking ahead
"""
