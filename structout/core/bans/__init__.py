"""Bad words: banned as text, however they are tokenized, and steered around before they become a dead end.

words      what counts as an occurrence, character by character
automaton  the same over bytes, as a table; its states are called contexts, and a sequence is in one of them
lists      the same over tokens, which all grammars share
search     a way for a position to finish that avoids the words, which its grammar keeps
filter     the tokens of a mask that neither complete a word nor lead to where one cannot be avoided
"""
