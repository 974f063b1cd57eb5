"""Bad words: banned as text, however they are tokenized, and steered around before they become a dead end.

words      what counts as an occurrence, character by character
automaton  the same over bytes, as a table
sieve      where each token of a vocabulary takes the automaton
search     a way for a position to finish that avoids the words
ways       the same for any state, reasoning included
masks      the tokens that are neither banned nor dead ends
screen     the states, and the cache of compiled lists
"""
