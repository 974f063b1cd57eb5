"""A grammar as people look at it: whether a text matches and why not, samples, and views for notebooks.

All of it deals in texts, so nothing here depends on the model's tokenizer or touches the mask cache.
"""
