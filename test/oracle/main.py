"""Writes test/expected from transformers, sentence-transformers and PEFT. The tests read those files, and need no Python.

    pip install -r test/oracle/requirements.txt
    pip install --no-deps --no-build-isolation --target build/makers -r test/oracle/makers.txt
    npm run build && python test/oracle/main.py [NAME ...]
"""

import json
import random
import subprocess
import sys
from pathlib import Path

import confidence
import embeddings
import peft
import quantized
import sentencepiece
import torch
import transformers
from conversations import ANSWERED, CONVERSATIONS, DECODER_BEAMS, HARD_TEXTS, T5_BEAMS, T5_PROMPTS, TEXTS, chat
from recording import record
from reference import beam_search, greedy, load, load_by_layer, routes_firmly, scored, with_adapter
from tokenizers import Tokenizer
from transformers import AutoTokenizer, LlamaConfig

HERE = Path(__file__).parent
SMOLLM2 = "HuggingFaceTB/SmolLM2-135M-Instruct"
SMOLLM3 = "HuggingFaceTB/SmolLM3-3B"
FLAN_T5 = "google/flan-t5-small"


def rendered(tokenizer, messages):
    return tokenizer.apply_chat_template(messages, add_generation_prompt=True, return_dict=False)


def smollm2(paths):
    tokenizer, model = AutoTokenizer.from_pretrained(SMOLLM2), load(SMOLLM2)
    chats = [{"messages": messages, **greedy(model, rendered(tokenizer, messages), 16)} for messages in CONVERSATIONS]
    beams = [
        beam_search(model, rendered(tokenizer, chat(text, system="Be brief.")), width, penalty, 16)
        for text, width, penalty in DECODER_BEAMS
    ]
    prompts = [case["prompt"] + case["tokens"] for case in chats[:3]]
    plain = [scored(model, prompt) for prompt in prompts]
    adapted = with_adapter(model, paths["adapters"]["smollm2"])
    return {"chats": chats, "beams": beams, "scored": plain, "adapted": [scored(adapted, prompt) for prompt in prompts]}


def smollm3(_):
    """Answers are given and scored, which takes one pass over the weights where generating would take one a token."""
    tokenizer, model = AutoTokenizer.from_pretrained(SMOLLM3), load_by_layer(SMOLLM3)
    prompts = [tokenizer.apply_chat_template(turns, enable_thinking=False, return_dict=False) for turns in ANSWERED]
    return {
        "texts": [{"text": text, "tokens": tokenizer.encode(text)} for text in TEXTS + HARD_TEXTS],
        "scored": [scored(model, prompt) for prompt in prompts],
    }


def flan_t5(paths):
    tokenizer, model = AutoTokenizer.from_pretrained(FLAN_T5), load(FLAN_T5)
    prompts = [tokenizer.encode(text) for text in T5_PROMPTS]
    plain = [{"text": text, **greedy(model, prompt, 24)} for text, prompt in zip(T5_PROMPTS, prompts)]
    for case in plain:
        case["answer"] = tokenizer.decode(case["tokens"], skip_special_tokens=True)
    beams = [beam_search(model, tokenizer.encode(text), width, penalty, 24) for text, width, penalty in T5_BEAMS]
    adapted = with_adapter(model, paths["adapters"]["flan-t5"])
    return {
        "texts": [{"text": text, "tokens": tokenizer.encode(text)} for text in TEXTS],
        "greedy": plain,
        "beams": beams,
        "adapted": [greedy(adapted, prompt, 24) for prompt in prompts],
    }


def tiny_results(model):
    """Ids from 3 to 55 are ordinary tokens in every generated vocabulary."""
    draw = random.Random(1)

    def answer(length):
        while True:
            case = greedy(model, [draw.randrange(3, 56) for _ in range(length)], 20)
            if routes_firmly(model, case["prompt"] + case["tokens"]):
                return case

    cases = [answer(length) for length in (100, 40, 9)]
    if model.config.is_encoder_decoder:
        return {"greedy": cases}
    return {"greedy": cases, "scored": [scored(model, cases[0]["prompt"])]}


def generated(paths):
    results = {}
    for name, folder in paths["checkpoints"].items():
        if name.endswith("-tokenizer"):
            continue
        if name == "internlm3":
            # Its code is not in transformers, and is Llama's under other names.
            results[name] = tiny_results(load(folder, config=LlamaConfig.from_json_file(f"{folder}/config.json")))
            continue
        results[name] = tiny_results(load(folder))
        if name in paths["adapters"]:
            results[f"{name}-lora"] = tiny_results(with_adapter(load(folder), paths["adapters"][name]))

    # The import does not cover Gemma 2, so here transformers reads the GGUF file.
    path = Path(paths["slidingWindow"])
    for name, window in (("sliding-window", 16), ("no-window", 1024)):
        model = load(path.parent, gguf_file=path.name, sliding_window=window, query_pre_attn_scalar=32)
        results[name] = tiny_results(model)
    return results


def by_sentencepiece(folder):
    """InternLM3's tokenizer class is not in transformers. It puts <s> first, and leaves text to SentencePiece."""
    model = sentencepiece.SentencePieceProcessor(model_file=f"{folder}/tokenizer.model")
    plain = [text for text in TEXTS if "<s>" not in text and "</s>" not in text and "<|im_" not in text]
    return {"texts": [{"text": text, "tokens": [model.bos_id(), *model.encode(text)]} for text in plain]}


def tokenizers(paths):
    results = {}
    for name, folder in paths["checkpoints"].items():
        if name == "internlm3-tokenizer":
            results[name] = by_sentencepiece(folder)
        elif name.endswith("-tokenizer"):
            tokenizer = AutoTokenizer.from_pretrained(folder)
            from_file = Tokenizer.from_file(f"{folder}/tokenizer.json")
            results[name] = {
                "texts": [{"text": text, "tokens": tokenizer.encode(text)} for text in TEXTS],
                "hardTexts": [{"text": text, "tokens": from_file.encode(text).ids} for text in HARD_TEXTS],
                "chats": [{"messages": turns, "prompt": rendered(tokenizer, turns)} for turns in CONVERSATIONS[:3]],
            }
    return results


def quantized_checkpoints(paths):
    given, tokenizer = paths["quantized"], AutoTokenizer.from_pretrained(SMOLLM2)
    model = load(SMOLLM2)
    answers = [greedy(model, rendered(tokenizer, messages), 32) for messages in CONVERSATIONS[:4]]
    mixtral = paths["checkpoints"]["mixtral"]
    draw = random.Random(1)
    for_experts = {name: given["recipes"][name] for name in given["forExperts"]}
    return {
        "smollm2": quantized.results(given["smollm2"], given["recipes"], [each["prompt"] + each["tokens"] for each in answers]),
        "mixtral": quantized.results(mixtral, for_experts, [[draw.randrange(3, 56) for _ in range(16)] for _ in range(40)]),
    }


def main():
    makers = {"smollm2": smollm2, "flan-t5": flan_t5, "generated": generated, "tokenizers": tokenizers}
    makers["smollm3"] = smollm3
    makers["quantized"] = quantized_checkpoints
    makers["embeddings"] = embeddings.results
    makers["confidence"] = lambda _: confidence.results(load(SMOLLM2), AutoTokenizer.from_pretrained(SMOLLM2))
    paths = json.loads(subprocess.check_output(["node", HERE / "inputs.js"]))
    torch.set_grad_enabled(False)
    for name in sys.argv[1:] or makers:
        record(name, (transformers, peft, torch), makers[name](paths))


if __name__ == "__main__":
    main()
