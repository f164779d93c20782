"""Adds a good and a bad job with the stock bullmq package, and prints what became of each as JSON."""
import asyncio
import json
import sys

from bullmq import Job, Queue


async def ended(queue, job):
    while (state := await job.getState()) not in ("completed", "failed"):
        await asyncio.sleep(0.05)
    stored = await Job.fromId(queue, job.id)
    return {"state": state, "reply": stored.returnvalue, "reason": stored.failedReason}


async def main(redis_url, name):
    queue = Queue(name, {"connection": redis_url})
    chat = {"messages": [{"role": "user", "content": "Grüß dich"}], "max_tokens": 4, "ignore_eos": True}
    good = await queue.add("greet", chat, {"priority": 2})
    bad = await queue.add("greet", {**chat, "temperature": 9}, {"attempts": 3})
    print(json.dumps([await ended(queue, good), await ended(queue, bad)]))
    await queue.close()


asyncio.run(main(*sys.argv[1:]))
