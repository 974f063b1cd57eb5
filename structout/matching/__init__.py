"""From a compiled grammar to the masks of a sequence.

A matcher is a list of tokens and the `State` that they lead to. States of a grammar are shared by all its matchers and
remember their mask and their successors; reasoning, bad words and the token budget are states that wrap them.
"""
