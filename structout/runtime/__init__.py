"""What runs behind a manager: the cache of grammars, the compile queue, its threads, and their turns at the GIL."""
