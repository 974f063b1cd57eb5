"""Logits processors: what `Grammar.logits_processor` gives, and the bookkeeping that it shares with other hosts."""
