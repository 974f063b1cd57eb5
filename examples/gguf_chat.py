"""A chat completion under a schema with llama-cpp-python: `python examples/gguf_chat.py MODEL.gguf`."""

import sys
from pathlib import Path

from llama_cpp import Llama

from structout.hosts import llama_cpp_processor

llm = Llama(sys.argv[1], verbose=False)
chat = [{"role": "user", "content": "Describe Ada Lovelace."}]
with llama_cpp_processor(llm, Path(__file__).with_name("person.json"), max_tokens=200) as processor:
    reply = llm.create_chat_completion(chat, logits_processor=processor, max_tokens=200, temperature=0)
print(reply["choices"][0]["message"]["content"])
