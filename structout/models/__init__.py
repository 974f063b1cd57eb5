"""From the name of a model to its tokenizer, its prompts and a runner of its weights."""
