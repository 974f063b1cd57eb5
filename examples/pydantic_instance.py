"""From a model, a prompt and a pydantic class to an instance of that class."""

from typing import Literal

from pydantic import BaseModel, Field
from transformers import AutoModelForCausalLM, AutoTokenizer

from structout.hosts import generate

MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"


class City(BaseModel):
    name: str = Field(max_length=40)
    country: str = Field(max_length=40)
    continent: Literal["Africa", "America", "Asia", "Europe", "Oceania"]


model = AutoModelForCausalLM.from_pretrained(MODEL, dtype="float32")
tokenizer = AutoTokenizer.from_pretrained(MODEL)
print(repr(generate(model, tokenizer, "Describe the city of Tokyo.", City)))
