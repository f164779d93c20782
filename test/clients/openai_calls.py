"""Calls a service with the stock openai SDK, and prints what came back as JSON. Usage: openai_calls.py URL KEY"""

import json
import sys
from typing import Literal, Optional

import openai
from pydantic import BaseModel, Field


class Country(BaseModel):
    name: str = Field(max_length=20)
    continent: Literal["Africa", "America", "Asia", "Europe"]


class Capital(BaseModel):
    city: str = Field(max_length=20)
    country: Country
    coastal: Optional[bool]


class Weather(BaseModel):
    """The weather in a city."""

    city: Literal["Paris", "Lima"]


client = openai.OpenAI(base_url=f"{sys.argv[1]}/v1", api_key=sys.argv[2], max_retries=0)
model = client.models.list().data[0].id
chat = client.chat.completions
question = [{"role": "user", "content": "What is the capital of France?"}]
ask = {"model": model, "messages": question, "temperature": 0}
seen = {}

seen["plain"] = chat.create(**ask, max_tokens=12).choices[0].message.content
chunks = list(chat.create(**ask, max_tokens=12, stream=True, stream_options={"include_usage": True}))
seen["streamed"] = "".join(chunk.choices[0].delta.content or "" for chunk in chunks[:-1])
seen["streamed_tokens"] = chunks[-1].usage.completion_tokens

seen["parsed"] = chat.parse(**ask, response_format=Capital).choices[0].message.parsed.model_dump()

messages = [{"role": "user", "content": "How is the weather in Paris?"}]
with_tools = {**ask, "messages": messages, "tools": [openai.pydantic_function_tool(Weather)]}
with chat.stream(**with_tools, tool_choice={"type": "function", "function": {"name": "Weather"}}) as stream:
    reply = stream.get_final_completion().choices[0].message
call = reply.tool_calls[0]
seen["arguments"] = call.function.parsed_arguments.model_dump()
messages += [reply, {"role": "tool", "tool_call_id": call.id, "content": "It is 17 degrees in Paris."}]
seen["after_tool"] = chat.create(**with_tools, tool_choice="none", max_tokens=24).choices[0].message.content

try:
    client.completions.create(model=model, prompt="Hi", max_tokens=100_000)
except openai.BadRequestError as error:
    seen["refusal"] = [error.code, error.param]

print(json.dumps(seen))
