"""A logits processor in transformers' own `generate`: one of a few answers for each prompt of a batch."""

from transformers import AutoModelForCausalLM, AutoTokenizer

import structout

MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"
COUNTRIES = ["France", "Japan"]

model = AutoModelForCausalLM.from_pretrained(MODEL, dtype="float32")
tokenizer = AutoTokenizer.from_pretrained(MODEL, padding_side="left")
grammar = structout.compile(structout.Choice(["London", "Paris", "Rome", "Tokyo"]), tokenizer)

chats = [[{"role": "user", "content": f"What is the capital of {country}?"}] for country in COUNTRIES]
inputs = tokenizer.apply_chat_template(
    chats, add_generation_prompt=True, padding=True, return_dict=True, return_tensors="pt"
)
output = model.generate(**inputs, logits_processor=[grammar.logits_processor(max_tokens=8)], max_new_tokens=8)
answers = tokenizer.batch_decode(output[:, inputs["input_ids"].shape[1] :], skip_special_tokens=True)
for country, answer in zip(COUNTRIES, answers, strict=True):
    print(f"{country}: {answer}")
