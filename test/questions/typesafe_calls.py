"""TypeSafe's own SDK, with nothing set but its key and its base URL. Prints what it saw as JSON."""

import asyncio
import json
import sys

from typesafe_sdk import AsyncTypeSafeClient, Choice, Noul, Score, TypeSafeBadRequestError, TypeSafeClient

base_url, api_key, state = sys.argv[1:]
questions = {
    "animal": Choice(instructions="Which animal is it about?", criteria={"cat": None, "horse": None, "fish": None}),
    "size": Score(instructions="How large is the animal?", criteria=["small", "large"]),
    "pet": Noul(instructions="Is it a pet?"),
}


async def ask_async():
    async with AsyncTypeSafeClient(base_url=base_url, api_key=api_key) as client:
        return await client.system_one(state=state, questions=questions)


with TypeSafeClient(base_url=base_url, api_key=api_key) as client:
    reply = client.system_one(state=state, questions=questions)
    seen = {
        "reply": reply.model_dump(),
        "request_id": reply.request_id,
        "async_answers": asyncio.run(ask_async()).model_dump()["answers"],
        "models": [model.name for model in client.models.list().models],
    }
    try:
        client.system_one(state=state * 1000, questions=questions)
    except TypeSafeBadRequestError as error:
        seen["refusal"] = str(error)

print(json.dumps(seen))
