"""The decoding loop, for any program that runs a model: drafts, going back, and a record of each step."""
