"""Packs one matrix with each quantization scheme's own code.

Each packer takes a recipe of test/support/models-quantized.js and float32 weights. It gives the module's tensors, the
weights that they stand for, and the checkpoint's quantization_config. The rounding is plain round-to-nearest: a
calibrated checkpoint differs in its numbers, and not in its layout.
"""

import ast
import math
from contextlib import nullcontext
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import torch
import transformers
from compressed_tensors.compressors import BaseCompressor
from compressed_tensors.quantization import QuantizationArgs, QuantizationConfig, QuantizationScheme
from transformers.integrations.finegrained_fp8 import Fp8Quantize

FP8_LARGEST = 448
# Not in the environment itself, where transformers and PEFT would try to import them.
PACKAGES = Path(__file__).parents[2] / "build" / "makers"


def definition(package, file, name, **names):
    """A function or class of a maker's package, without importing the package, which would need a GPU."""
    node = next(node for node in ast.walk(ast.parse((PACKAGES / package / file).read_text())) if getattr(node, "name", "") == name)
    names |= {"torch": torch, "t": torch, "nn": torch.nn, "np": np, "math": math, "transformers": transformers}
    exec("from __future__ import annotations\n" + ast.unparse(node), names)
    return names[name]


def linear(weights, bias=None):
    layer = torch.nn.Linear(weights.shape[1], weights.shape[0], bias=bias is not None, device="meta")
    layer.weight = torch.nn.Parameter(weights)
    if bias is not None:
        layer.bias = torch.nn.Parameter(bias)
    return layer


def rounded(weights, recipe, scale_bits):
    """As `rounded` in test/support/models-quantized.js. Gives the weights, their scales and zeros, and each column's group."""
    rows, columns = weights.shape
    height, width = min(recipe.get("blockRows", 1), rows), min(recipe.get("group", columns), columns)
    order = torch.arange(columns)
    group_of = (order * 7 % columns if recipe.get("actOrder") else order) // width
    block_of = (torch.arange(rows) // height)[:, None] * (int(group_of.max()) + 1) + group_of
    values = weights.double()
    extreme = lambda kind: torch.zeros(int(block_of.max()) + 1).double().scatter_reduce(0, block_of.flatten(), values.flatten(), kind)
    least, most = extreme("amin"), extreme("amax")

    top = 2 ** recipe["bits"] - 1
    largest = torch.maximum(-least, most)
    if recipe.get("float"):
        step = largest / FP8_LARGEST
    else:
        step = (most - least) / top if recipe.get("zeros") else 2 * largest / top
    scales = (step.clamp(min=2**-14).float().view(torch.int32) & -(1 << (24 - scale_bits))).view(torch.float32).double()
    zeros = (0.5 - least / scales).floor().clamp(0, top) if recipe.get("zeros") else torch.full_like(scales, (top + 1) / 2)
    scaled = values / scales[block_of]
    if recipe.get("float"):
        levels = scaled.float().clamp(-FP8_LARGEST, FP8_LARGEST).to(torch.float8_e4m3fn).double()
    else:
        levels = ((scaled + 0.5).floor() + zeros[block_of]).clamp(0, top) - zeros[block_of]
    grid = lambda each: each.float().reshape(math.ceil(rows / height), -1)
    return (levels * scales[block_of]).float(), grid(scales), grid(zeros), group_of.int()


def auto_awq(recipe, weights):
    packer = definition("awq", "modules/linear/gemm.py", "WQLinear_GEMM", get_best_device=lambda: "cpu")
    weights, scales, zeros, _ = rounded(weights, recipe, 11)
    packed = packer.from_linear(linear(weights), 4, recipe["group"], scales=scales.T.contiguous(), zeros=zeros.T.contiguous())
    config = {"quant_method": "awq", "zero_point": True, "group_size": recipe["group"], "bits": 4, "version": "gemm"}
    return packed.state_dict(), weights, config


def gptq_config(recipe):
    group = recipe.get("group", -1)
    settings = {"bits": recipe["bits"], "group_size": group, "desc_act": recipe.get("actOrder", False)}
    return {"quant_method": "gptq", **settings, "sym": not recipe.get("zeros")}


def auto_gptq(recipe, weights):
    kernels = {"autogptq_cuda_64": None, "autogptq_cuda_256": None, "_autogptq_cuda_available": False}
    packer = definition("auto_gptq", "nn_modules/qlinear/qlinear_cuda.py", "QuantLinear", **kernels)
    weights, scales, zeros, group_of = rounded(weights, recipe, 11)
    packed = packer(recipe["bits"], recipe.get("group", -1), weights.shape[1], weights.shape[0], bias=True)
    packed.pack(linear(weights), scales, zeros, group_of)
    return {**packed.state_dict(), "scales": packed.scales.half()}, weights, gptq_config(recipe)


def gptq_model(recipe, weights):
    quiet = SimpleNamespace(info=SimpleNamespace(once=lambda _: None), threadpool_limits=lambda _: nullcontext())
    names = {"THREADPOOLCTL": quiet, "_ConvNd": torch.nn.Conv2d}
    pack = definition("gptqmodel", "nn_modules/qlinear/__init__.py", "pack_original", **names)
    to_first_format = definition("gptqmodel", "utils/model.py", "convert_gptq_v2_to_v1_format_module", log=quiet, BaseQuantLinear=object)
    bits = recipe["bits"]
    packed = torch.nn.Module()
    vars(packed).update(bits=bits, maxq=2**bits - 1, pack_factor=32 // bits, pack_dtype=torch.int32, pack_dtype_bits=32)
    vars(packed).update(pack_np_dtype=np.int32, pack_np_math_dtype=np.uint32, qzero_format=lambda format: None)
    weights, scales, zeros, group_of = rounded(weights, recipe, 11)
    pack(packed, linear(weights), scales, zeros, group_of)
    if recipe["form"] == "gptq":
        to_first_format(packed, packed)
    return packed.state_dict(), weights, {**gptq_config(recipe), "checkpoint_format": recipe["form"], "pack_dtype": "int32"}


def transformers_fp8(recipe, weights):
    block = [recipe["blockRows"], recipe["group"]] if "group" in recipe else None
    config = transformers.FineGrainedFP8Config(weight_block_size=block)
    packed = Fp8Quantize(SimpleNamespace(quantization_config=config)).convert({"m.weight": weights})
    codes, scales = packed["m.weight"], packed["m.weight_scale_inv"]
    spread = torch.kron(scales, torch.ones(block or codes.shape))
    return {"weight": codes, "weight_scale_inv": scales}, codes.float() * spread, config.to_dict()


def compressed_tensors(recipe, weights):
    if "blockRows" not in recipe:
        grid = {"strategy": "group", "group_size": recipe["group"]} if "group" in recipe else {"strategy": "channel"}
    elif "group" in recipe:
        grid = {"strategy": "block", "block_structure": [recipe["blockRows"], recipe["group"]]}
    else:
        grid = {"strategy": "tensor"}
    kind = {"num_bits": recipe["bits"], "type": "float" if recipe.get("float") else "int"}
    inputs = None if recipe["form"] == "pack-quantized" else QuantizationArgs(**kind, strategy="token", dynamic=True)
    arguments = QuantizationArgs(**kind, **grid, symmetric=not recipe.get("zeros"))
    scheme = QuantizationScheme(targets=["Linear"], weights=arguments, input_activations=inputs, format=recipe["form"])
    config = QuantizationConfig(config_groups={"group_0": scheme}, format=recipe["form"], ignore=["lm_head"], quantization_status="compressed")

    weights, scales, zeros, _ = rounded(weights, recipe, 8)
    scales = scales.flatten() if grid["strategy"] == "tensor" else scales
    state = {"weight": weights, "weight_scale": scales}
    if recipe.get("zeros"):
        state["weight_zero_point"] = (zeros - 2 ** (recipe["bits"] - 1)).to(torch.int8)
    packed = BaseCompressor.get_value_from_registry(recipe["form"]).compress(state, scheme)
    return {**packed, "weight_scale": scales.bfloat16()}, weights, config.model_dump(mode="json")


def lmdeploy(recipe, weights):
    quantize = definition("lmdeploy", "pytorch/kernels/default/w8a8_kernels.py", "per_channel_quant")
    packer = definition("lmdeploy", "pytorch/models/q_modules.py", "QLinear", per_channel_quant=quantize)
    dtype = "float8_e4m3fn" if recipe.get("float") else "int8"
    packed = packer.from_float(linear(weights), quant_dtype=getattr(torch, dtype))
    return packed.state_dict(), packed.weight.float() * packed.scale, {"quant_method": "smooth_quant", "quant_dtype": dtype}


MAKERS = {
    "AutoAWQ": auto_awq,
    "AutoGPTQ": auto_gptq,
    "GPTQModel": gptq_model,
    "transformers": transformers_fp8,
    "compressed-tensors": compressed_tensors,
    "lmdeploy": lmdeploy,
}
