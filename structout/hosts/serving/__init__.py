"""What the adapters for vLLM and SGLang share. Nothing here imports either."""
