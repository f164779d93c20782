"""The probability that transformers gives each allowed value of an answer, scored whole."""

import json

import torch
from conversations import chat

REVIEWS = ["The lid cracked after a week.", "Works well, and came early.", "It is a kettle.", "Not bad, not great. I might return it."]
# Some begin with the same token, and one is the start of another.
LABELS = ["very good", "very bad", "neutral", "neutral or mixed", "negative"]


def shares(model, tokenizer, prompt, answers, end=()):
    logprobs = []
    for answer in answers.values():
        ids = torch.tensor([prompt + tokenizer.encode(answer, add_special_tokens=False) + list(end)])
        scores = model(input_ids=ids).logits[0, :-1].log_softmax(-1).gather(1, ids[0, 1:, None])
        logprobs.append(scores[len(prompt) - 1 :].sum())
    return {key: round(float(share), 4) for key, share in zip(answers, torch.stack(logprobs).softmax(0))}


def results(model, tokenizer):
    cases = []
    for review in REVIEWS:
        messages = chat(f"Is this review {', '.join(LABELS)}? {review}", system="Label reviews.")
        prompt = tokenizer.apply_chat_template(messages, add_generation_prompt=True, return_dict=False)
        of = lambda answers, end=(): shares(model, tokenizer, prompt, answers, end)
        opening = lambda label: '{"label":' + json.dumps(label) + ',"'
        cases.append({
            "messages": messages,
            "bare": of({label: label for label in LABELS}, [tokenizer.eos_token_id]),
            "label": of({label: opening(label) for label in LABELS}),
            # After each label that the answer may have.
            "refund": {label: of({flag: opening(label) + 'refund":' + flag for flag in ("true", "false")}) for label in LABELS},
        })
    return {"labels": LABELS, "cases": cases}
