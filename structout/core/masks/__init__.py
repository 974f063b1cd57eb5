"""From a position to the tokens that it allows.

vocabulary  a tokenizer's tokens, and the trie of their bytes
rows        sets of tokens, and masks as rows of bits
suffixes    what tokens have left after some place in a walk
automaton   a lexeme as a table
classes     the tokens that a lexeme cannot tell apart
splits      the tokens that stay inside a lexeme, and the leftovers of those that run past its end
lengths     tokens by their number of characters
walk        the one way to compute a mask
vetoes      the few tokens that would repeat a key or an item
table, cache    the masks that are kept
"""
