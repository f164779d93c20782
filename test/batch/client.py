"""Drives a batch with the stock client, and prints what it saw as JSON. Arguments: a short file and a long one."""

import json
import sys
import time

from openai import OpenAI

client = OpenAI()


def start(path):
    with open(path, "rb") as file:
        upload = client.files.create(file=file, purpose="batch")
    client.files.wait_for_processing(upload.id)
    return client.batches.create(input_file_id=upload.id, endpoint="/v1/completions", completion_window="24h")


def wait(batch, status):
    while batch.status != status:
        assert batch.status not in ("completed", "failed", "expired", "cancelled"), batch
        time.sleep(0.05)
        batch = client.batches.retrieve(batch.id)
    # The client builds its objects unchecked, so its own types are applied here.
    return type(batch).model_validate(batch.to_dict())


done = wait(start(sys.argv[1]), "completed")
cancelled = wait(client.batches.cancel(start(sys.argv[2]).id), "cancelled")
seen = {
    "output": client.files.content(done.output_file_id).text,
    "made": [cancelled.id, done.id],
    "listed": [batch.id for batch in client.batches.list(limit=1)],
    "purposes": sorted({file.purpose for file in client.files.list()}),
    "deleted": client.files.delete(done.input_file_id).deleted,
}
print(json.dumps(seen))
