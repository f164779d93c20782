"""Quantized checkpoints as their makers pack them: a digest of each, and transformers' scores on its dequantized weights."""

import hashlib
import shutil
import tempfile
from pathlib import Path

import torch
from makers import MAKERS
from reference import load, routes_firmly, scored
from safetensors.torch import load_file, save_file

DTYPES = {torch.float32: "F32", torch.float16: "F16", torch.bfloat16: "BF16", torch.float8_e4m3fn: "F8_E4M3"}
DTYPES |= {torch.int8: "I8", torch.int32: "I32", torch.int64: "I64"}


def digest(tensors):
    """As `digestOf` in test/support/models-quantized.js."""
    sha = hashlib.sha256()
    for name, tensor in sorted(tensors.items()):
        sha.update(f"{name} {DTYPES[tensor.dtype]} {','.join(map(str, tensor.shape))}".encode())
        sha.update(tensor.contiguous().flatten().view(torch.uint8).numpy().tobytes())
    return sha.hexdigest()


def scores(folder, tensors, prompts):
    """None for a prompt on which a choice of experts is a near-tie."""
    with tempfile.TemporaryDirectory() as scratch:
        shutil.copy(Path(folder) / "config.json", scratch)
        save_file({name: tensor.float().contiguous() for name, tensor in tensors.items()}, f"{scratch}/model.safetensors")
        model = load(scratch)
        return [scored(model, prompt)["logprobs"] if routes_firmly(model, prompt) else None for prompt in prompts]


def results(folder, recipes, prompts):
    original = {name: tensor for file in Path(folder).glob("*.safetensors") for name, tensor in load_file(file).items()}
    cases = []
    for title, recipe in recipes.items():
        packed, dequantized = {}, dict(original)
        for name, tensor in original.items():
            if name.endswith(("_proj.weight", "w1.weight", "w2.weight", "w3.weight")):
                parts, dequantized[name], config = MAKERS[recipe["maker"]](recipe, tensor.float())
                packed |= {f"{name.removesuffix('weight')}{part}": value for part, value in parts.items()}
        cases.append({"name": title, "config": config, "digest": digest(packed), "logprobs": scores(folder, dequantized, prompts)})
        print(title, flush=True)
    unquantized = scores(folder, original, prompts)
    firm = [at for at in range(len(prompts)) if all(case["logprobs"][at] for case in cases) and unquantized[at]]
    for case in cases:
        case["logprobs"] = [case["logprobs"][at] for at in firm]
    plain = [{"prompt": prompts[at], "logprobs": unquantized[at]} for at in firm]
    return {"plain": plain, "schemes": cases}
