"""OpenVINO GenAI as a peer, with continuous batching and prefix caching.

Usage: openvino-genai.py run|predict FOLDER. Either reads its work as JSON on standard input, and prints its result.
"""

import json
import resource
import sys
import time

import numpy as np
import openvino as ov
import openvino_genai as genai


def run(folder, work):
    scheduler = genai.SchedulerConfig()
    scheduler.enable_prefix_caching = True
    scheduler.max_num_seqs = work["slots"]
    scheduler.max_num_batched_tokens = 256
    scheduler.cache_size = 2
    pipeline = genai.ContinuousBatchingPipeline(folder, scheduler, "CPU", {"INFERENCE_NUM_THREADS": work["threads"]})

    def generate(jobs):
        prompts = [ov.Tensor(np.array([job["tokens"]], dtype=np.int64)) for job in jobs]
        configs = [genai.GenerationConfig(max_new_tokens=job["max_tokens"], ignore_eos=True) for job in jobs]
        return sum(len(result.m_generation_ids[0]) for result in pipeline.generate(prompts, configs))

    generate([{"tokens": [100], "max_tokens": 2}])
    groups = [[job] for job in work["jobs"]] if work["slots"] == 1 else [work["jobs"]]
    start = time.perf_counter()
    generated = sum(generate(group) for group in groups)
    return {
        "seconds": time.perf_counter() - start,
        "generated": generated,
        "peakBytes": resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024,
    }


def predict(folder, work):
    model = ov.Core().compile_model(f"{folder}/openvino_model.xml", "CPU")
    predictions = []
    for tokens in work["texts"]:
        ids = np.array([tokens], dtype=np.int64)
        inputs = {
            "input_ids": ids,
            "attention_mask": np.ones_like(ids),
            "position_ids": np.arange(len(tokens))[None],
            "beam_idx": np.zeros(1, dtype=np.int32),
        }
        logits = model.create_infer_request().infer(inputs)["logits"][0, :-1].astype(np.float64)
        logprobs = logits - np.logaddexp.reduce(logits, axis=1, keepdims=True)
        likeliest = np.argpartition(-logprobs, work["top"], axis=1)[:, : work["top"]]
        predictions.append([{int(token): row[token] for token in best} for row, best in zip(logprobs, likeliest)])
    return predictions


print(json.dumps({"run": run, "predict": predict}[sys.argv[1]](sys.argv[2], json.load(sys.stdin))))
