"""An agent's loop: the model calls a Python function, reads its result, and answers."""

from transformers import AutoModelForCausalLM, AutoTokenizer

from structout import Tools
from structout.hosts import generate

MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"


def temperature(city: str) -> dict[str, object]:
    """Get the temperature in a city.

    Args:
        city: The name of the city.
    """
    return {"city": city, "celsius": {"Oslo": 4, "Rome": 17, "Cairo": 29}.get(city)}


model = AutoModelForCausalLM.from_pretrained(MODEL, dtype="float32")
tokenizer = AutoTokenizer.from_pretrained(MODEL)
chat = [{"role": "user", "content": "What is the temperature in Rome?"}]

# So small a model must be told when to call. With a larger one, leave out the choice and loop until it makes no call.
for choice in "required", "none":
    tools = Tools([temperature], choice=choice, parallel=False)
    reply = generate(model, tokenizer, chat, tools, max_tokens=80)
    chat += [reply.message, *tools.run(reply)]
    for call in reply.calls:
        print(call.name, call.arguments)
print(reply.content)
