"""A grammar as people look at it: whether a text matches and why not, samples, and views for notebooks.

Apart from the view of a matcher, all of it deals in texts, and needs of a tokenizer only its special tokens' names.
"""
