"""Embeds each line's list of texts, and answers with the time that took and the unit vectors.

    peer.py torch|ONNX_FILE REPOSITORY THREADS

Both peers sort the texts by length and pad batches of 32, which is sentence-transformers' default.
"""

import json
import sys
import time

import numpy

BATCH = 32


def with_torch(repository, threads):
    import torch
    from sentence_transformers import SentenceTransformer

    torch.set_num_threads(threads)
    return SentenceTransformer(repository, device="cpu").encode


def with_onnx(file, repository, threads):
    import onnxruntime
    from huggingface_hub import hf_hub_download
    from tokenizers import Tokenizer

    onnxruntime.disable_telemetry_events()
    export = "Xenova/" + repository.split("/")[1]
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = threads
    session = onnxruntime.InferenceSession(hf_hub_download(export, f"onnx/{file}"), options)
    tokenizer = Tokenizer.from_file(hf_hub_download(export, "tokenizer.json"))
    tokenizer.enable_truncation(256)
    tokenizer.enable_padding()

    def embed(texts):
        order = numpy.argsort([len(text) for text in texts])
        vectors = []
        for first in range(0, len(texts), BATCH):
            encoded = tokenizer.encode_batch([texts[at] for at in order[first : first + BATCH]])
            ids = numpy.array([each.ids for each in encoded])
            mask = numpy.array([each.attention_mask for each in encoded])
            states = session.run(None, {"input_ids": ids, "attention_mask": mask, "token_type_ids": 0 * ids})[0]
            sums = numpy.einsum("btw,bt->bw", states, mask.astype("float32"))
            vectors.append(sums / numpy.linalg.norm(sums, axis=1, keepdims=True))
        return numpy.concatenate(vectors)[numpy.argsort(order)]

    return embed


kind, repository, threads = sys.argv[1:]
embed = with_torch(repository, int(threads)) if kind == "torch" else with_onnx(kind, repository, int(threads))
for line in sys.stdin:
    texts = json.loads(line)
    started = time.perf_counter()
    vectors = embed(texts)
    print(json.dumps({"seconds": time.perf_counter() - started, "vectors": vectors.tolist()}), flush=True)
