"""Writes test/expected/families from transformers, for the recipes of test/families.

    npm run build && python test/oracle/families.py [NAME ...]
"""

import copy
import json
import subprocess
import sys
import tempfile
from pathlib import Path

import torch
import transformers
from recording import record
from reference import greedy, scored
from safetensors import safe_open
from transformers import AutoConfig, AutoModelForCausalLM, AutoModelForImageTextToText, Mxfp4Config

SCRIPT = Path(__file__).with_suffix(".js")
CANDIDATES, PROMPTS, RANDOM_TOKENS, GREEDY_TOKENS = 24, 2, 60, 10
# The tokens outside this range may end an answer.
ORDINARY = (5, 500)
# The relative noise that stands for the rounding of KV to F16.
NOISE, NOISE_TRIALS = 0.002, 4
# An early token must move late logprobs by this many nats, or a model that forgot it could pass.
LEAST_REACH = 0.15


def loader_of(config):
    return AutoModelForImageTextToText if "text_config" in config else AutoModelForCausalLM


def as_saved(recipe, folder):
    """The config and the tensors' shapes, as transformers saves this model."""
    settings = copy.deepcopy(recipe["config"])
    settings.pop("quantization_config", None)
    model = loader_of(settings).from_config(AutoConfig.for_model(**settings), dtype=torch.bfloat16)
    model.save_pretrained(folder, save_original_format=not recipe.get("fused"))
    config = json.loads((folder / "config.json").read_text())
    if recipe.get("asWritten"):
        config = {"architectures": config["architectures"], **recipe["config"]}
    with safe_open(folder / "model.safetensors", "pt") as stored:
        shapes = {name: stored.get_slice(name).get_shape() for name in stored.keys()}
    return {"config": json.dumps(config), "shapes": shapes}


def load(folder, config):
    options = {"quantization_config": Mxfp4Config(dequantize=True)} if "quantization_config" in config else {}
    model, report = loader_of(config).from_pretrained(
        folder, dtype=torch.float32, attn_implementation="eager", experts_implementation="eager", output_loading_info=True, **options
    )
    # transformers fills a missing tensor at random, and only warns.
    assert not report["missing_keys"] and not report["unexpected_keys"], report
    return model.float()


def logprobs(model, ids):
    return model(input_ids=ids).logits.log_softmax(-1)


def candidates(model):
    """Random tokens, and then the model's own answer to them."""
    ids = torch.randint(*ORDINARY, (CANDIDATES, RANDOM_TOKENS))
    for _ in range(GREEDY_TOKENS):
        ids = torch.cat([ids, logprobs(model, ids)[:, -1:].argmax(-1)], 1)
    return ids[((ids >= ORDINARY[0]) & (ids < ORDINARY[1])).all(1)]


def firm_prompts(model):
    """The candidates that noise moves least. A near-tie between two experts would move every score after it."""
    ids = candidates(model)
    exact = logprobs(model, ids)
    hook = model.get_input_embeddings().register_forward_hook(lambda _, __, out: out * (1 + NOISE * torch.randn_like(out)))
    moves = torch.stack([(logprobs(model, ids) - exact).abs().amax((1, 2)) for _ in range(NOISE_TRIALS)]).amax(0)
    hook.remove()
    return ids[moves.argsort()[:PROMPTS]]


def reach(model, ids):
    """How far the second token moves any logprob, twelve or more tokens later."""
    other = ids.clone()
    other[:, 1] += 1
    return float((logprobs(model, other) - logprobs(model, ids))[:, 13:].abs().max())


def results(name, recipe, scratch):
    saved = as_saved(recipe, scratch / "saved")
    subprocess.run(["node", SCRIPT, name, scratch / "seeded"], input=json.dumps(saved), text=True, check=True)
    model = load(scratch / "seeded", recipe["config"])
    torch.manual_seed(1)
    ids = firm_prompts(model)
    assert (nats := reach(model, ids)) >= LEAST_REACH, f"An early token moves {name} by only {nats:.3f} nats."
    prompts = ids.tolist()
    return {**saved, "scored": [scored(model, prompt) for prompt in prompts], "greedy": [greedy(model, prompts[0][:RANDOM_TOKENS], GREEDY_TOKENS)]}


def main():
    recipes = json.loads(subprocess.check_output(["node", SCRIPT]))
    torch.set_grad_enabled(False)
    for name in sys.argv[1:] or recipes:
        with tempfile.TemporaryDirectory() as scratch:
            record(f"families/{name}", (transformers, torch), results(name, recipes[name], Path(scratch)))


if __name__ == "__main__":
    main()
