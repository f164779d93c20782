"""The probability that transformers gives each allowed value of an answer, scored whole and with nothing after it."""

import json

import torch
from conversations import chat

REVIEWS = ["The lid cracked after a week.", "Works well, and came early.", "It is a kettle.", "Not bad, not great. I might return it."]
# Some begin with the same token, and one is the start of another.
LABELS = ["very good", "very bad", "neutral", "neutral or mixed", "negative"]


def shares(model, tokenizer, prompt, answers):
    spellings = {key: tokenizer.encode(answer, add_special_tokens=False) for key, answer in answers.items()}
    whole = {}
    for key, tokens in spellings.items():
        ids = torch.tensor([prompt + tokens])
        scores = model(input_ids=ids).logits[0, :-1].log_softmax(-1).gather(1, ids[0, 1:, None])
        whole[key] = float(scores[len(prompt) - 1 :].double().sum().exp())
    # "neutral" is the answer only where the model does not go on to "neutral or mixed".
    longer = lambda key: [other for other, tokens in spellings.items() if spellings[key] == tokens[:-1][: len(spellings[key])]]
    own = {key: whole[key] - sum(whole[other] for other in longer(key)) for key in answers}
    return {key: round(share / sum(own.values()), 4) for key, share in own.items()}


def results(model, tokenizer):
    cases = []
    for review in REVIEWS:
        messages = chat(f"Is this review {', '.join(LABELS)}? {review}", system="Label reviews.")
        prompt = tokenizer.apply_chat_template(messages, add_generation_prompt=True, return_dict=False)
        of = lambda answers: shares(model, tokenizer, prompt, answers)
        opening = lambda label: '{"label":' + json.dumps(label) + ',"'
        cases.append({
            "messages": messages,
            "bare": of({label: label for label in LABELS}),
            "label": of({label: '{"label":"' + label for label in LABELS}),
            # After each label that the answer may have.
            "refund": {label: of({flag: opening(label) + 'refund":' + flag for flag in ("true", "false")}) for label in LABELS},
        })
    return {"labels": LABELS, "cases": cases}
