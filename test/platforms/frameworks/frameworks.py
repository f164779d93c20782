"""Calls a server as each framework does by default, and prints what came back as JSON.

    frameworks.py BASE_URL

Only temperatures and the length of an answer are set, so that a small model's replies can be checked.
"""

import asyncio
import importlib.util
import json
import os
import sys
from pathlib import Path

BASE = sys.argv[1] + "/v1"
os.environ.update(OPENAI_BASE_URL=BASE, OPENAI_API_KEY="unused")
# None of them may call home. LangChain's tokenizer would download its table, of which LiteLLM carries a copy.
os.environ.update(OPENAI_AGENTS_DISABLE_TRACING="1", LANGSMITH_TRACING="false", LITELLM_LOCAL_MODEL_COST_MAP="True")
LITELLM = Path(importlib.util.find_spec("litellm").origin).parent
os.environ["TIKTOKEN_CACHE_DIR"] = str(LITELLM / "litellm_core_utils" / "tokenizers")

import agents
import instructor
import litellm
import openai
from langchain_openai import ChatOpenAI, OpenAIEmbeddings
from pydantic import BaseModel, Field

litellm.telemetry = False
QUESTION = "What is the capital of France?"


class Capital(BaseModel):
    city: str = Field(max_length=12)


def with_agents():
    asked = []

    @agents.function_tool
    def weather(city: str) -> str:
        """The weather in a city."""
        asked.append(city)
        return "It is 17 degrees."

    def agent(settings=(), **fields):
        return agents.Agent(name="Helper", instructions="Be brief.", model_settings=agents.ModelSettings(temperature=0, **dict(settings)), **fields)

    async def streamed():
        result = agents.Runner.run_streamed(agent(), QUESTION)
        events = [event.data async for event in result.stream_events() if event.type == "raw_response_event"]
        return "".join(event.delta for event in events if event.type == "response.output_text.delta")

    async def all_calls():
        run = agents.Runner.run
        return {
            "text": (await run(agent(), QUESTION)).final_output,
            "streamed": await streamed(),
            "parsed": (await run(agent(output_type=Capital), QUESTION)).final_output.city,
            "after_tool": (await run(agent({"tool_choice": "weather"}, tools=[weather]), "How is the weather in Paris?")).final_output,
            "asked": asked,
        }

    return asyncio.run(all_calls())


def with_instructor():
    client = instructor.from_provider("openai/gpt-4o-mini")
    return client.create(response_model=Capital, messages=[{"role": "user", "content": QUESTION}], temperature=0).city


def with_langchain():
    chat = ChatOpenAI(temperature=0)
    return {
        "text": chat.invoke(QUESTION).content,
        "streamed": "".join(chunk.content for chunk in chat.stream(QUESTION)),
        "parsed": chat.with_structured_output(Capital).invoke(QUESTION).city,
        "vectors": OpenAIEmbeddings().embed_documents(["The tide is out.", "Déjà vu, 東京"]),
    }


def with_litellm():
    ask = {"query": QUESTION, "documents": ["Cats purr.", "Paris is the capital of France."], "top_n": 1, "api_key": "unused"}
    best = [litellm.rerank(model=f"{kind}/ranks", api_base=base, **ask).results[0]["index"] for kind, base in (("hosted_vllm", BASE), ("cohere", sys.argv[1]))]
    try:
        litellm.completion(model="openai/gpt-4o-mini", api_base=BASE, messages=[{"role": "user", "content": "word " * 3000}])
    except openai.BadRequestError as error:
        return {"best": best, "refusal": type(error).__name__}


def with_openai():
    responses = openai.OpenAI().responses
    ask = {"model": "gpt-4o-mini", "input": QUESTION, "temperature": 0}
    with responses.stream(**ask) as stream:
        streamed = stream.get_final_response().output_text
    return {"text": responses.create(**ask).output_text, "streamed": streamed, "parsed": responses.parse(**ask, text_format=Capital).output_parsed.city}


results = {call.__name__[5:]: call() for call in (with_agents, with_instructor, with_langchain, with_litellm, with_openai)}
print("RESULTS", json.dumps(results))
