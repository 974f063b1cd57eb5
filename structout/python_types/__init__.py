"""From a Python type to the JSON Schema of the values that pydantic validates."""
