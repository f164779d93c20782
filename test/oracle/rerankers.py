"""Writes test/expected/rerankers.json, for the decoders of test/support/rerankers.js.

    npm run build && python test/oracle/rerankers.py
"""

import subprocess
import tempfile
from pathlib import Path

import sentence_transformers
import torch
import transformers
from embeddings import TEXTS, vectors
from recording import record
from sentence_transformers import CrossEncoder
from transformers import AutoModelForCausalLM, AutoModelForSequenceClassification, AutoTokenizer

QUERIES = ["How long does the ferry take?", " Quand le café est-il fermé "]
# The last is too long for the models.
DOCUMENTS = [*(TEXTS[at] for at in (0, 3, 11, 20, 27, 32)), "", TEXTS[49]]
INSTRUCTION = "Is it about travel?"
CONTEXT = 160


def as_qwen_does(folder):
    """The method of Qwen3-Reranker's model card: the middle is tokenized and cut, and then gets its two ends."""
    tokenizer = AutoTokenizer.from_pretrained(folder)
    is_classifier = folder.endswith("seq-cls")
    model = (AutoModelForSequenceClassification if is_classifier else AutoModelForCausalLM).from_pretrained(folder, dtype=torch.float32)
    task = "Judge whether the Document meets the requirements based on the Query and the Instruct provided."
    opening = tokenizer.encode(f'<|im_start|>system\n{task} Note that the answer can only be "yes" or "no".<|im_end|>\n<|im_start|>user\n')
    closing = tokenizer.encode("<|im_end|>\n<|im_start|>assistant\n<think>\n\n</think>\n\n")

    def score(query, document, instruction):
        instruction = instruction or "Given a web search query, retrieve relevant passages that answer the query"
        middle = tokenizer.encode(f"<Instruct>: {instruction}\n<Query>: {query}\n<Document>: {document}")
        logits = model(torch.tensor([opening + middle[: CONTEXT - len(opening) - len(closing)] + closing])).logits[0]
        return logits[0].sigmoid() if is_classifier else logits[-1, tokenizer.convert_tokens_to_ids(["yes", "no"])].softmax(0)[0]

    return score


def as_cross_encoder(folder):
    model = CrossEncoder(folder, device="cpu", max_length=CONTEXT, model_kwargs={"dtype": "float32"})
    return lambda query, document, instruction: model.predict([(query, document)], prompt=instruction)[0]


def rankings(name, folder):
    score = (as_qwen_does if name.startswith("Qwen3-Reranker") else as_cross_encoder)(folder)
    instructions = [None, None if name == "classifier-of-pairs" else INSTRUCTION]
    return [
        {"query": query, "instruction": instruction, "scores": [round(float(score(query, each, instruction)), 4) for each in DOCUMENTS]}
        for query, instruction in zip(QUERIES, instructions)
    ]


def results(folder):
    if "Embedding" in folder.name:
        return vectors(str(folder), [TEXTS[at] for at in (0, 1, 11, 20, 32, 49)])
    return rankings(folder.name, str(folder))


if __name__ == "__main__":
    torch.set_grad_enabled(False)
    with tempfile.TemporaryDirectory() as scratch:
        subprocess.run(["node", Path(__file__).with_suffix(".js"), scratch], check=True)
        recorded = {folder.name: results(folder) for folder in sorted(Path(scratch).iterdir())}
    record("rerankers", (sentence_transformers, transformers, torch), {"documents": DOCUMENTS, **recorded})
