"""What runs behind a manager: the cache of grammars, the compile queue and its threads."""
