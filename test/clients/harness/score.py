"""Runs the quiz with lm-evaluation-harness, and prints the accuracy and each choice's log-likelihood.

    score.py URL    through a service, with `local-completions`
    score.py hf     with transformers, which needs torch; this output is expected.json
"""

import json
import os
import sys
from importlib.metadata import version

import lm_eval
from lm_eval.api.registry import get_model
from lm_eval.tasks import TaskManager

os.chdir(os.path.dirname(os.path.abspath(__file__)))
local = sys.argv[1] == "hf"
if local:
    model = get_model("hf")(pretrained="HuggingFaceTB/SmolLM2-135M-Instruct", dtype="float32", device="cpu")
else:
    model = get_model("local-completions")(
        base_url=f"{sys.argv[1]}/v1/completions", model="smol", tokenizer_backend="remote", batch_size=16
    )

tasks = TaskManager(include_path=".", include_defaults=False)
run = lm_eval.simple_evaluate(model=model, tasks=["quiz"], task_manager=tasks, bootstrap_iters=0)
choices = [
    {"text": text, "tokens": len(model._encode_pair(context, text)[1]), "loglikelihood": score, "greedy": greedy}
    for sample in run["samples"]["quiz"]
    for (context, text), (score, greedy) in zip(sample["arguments"], sample["filtered_resps"])
]
packages = ["lm_eval", "transformers", "torch"] if local else ["lm_eval"]
made_with = ", ".join(f"{name} {version(name)}" for name in packages)
print(json.dumps({"madeWith": made_with, "accuracy": run["results"]["quiz"]["acc,none"], "choices": choices}))
