"""What transformers and PEFT give for a prompt, in float32."""

import torch
from peft import PeftModel, get_peft_model_state_dict
from safetensors import safe_open
from transformers import AutoConfig, AutoModelForCausalLM, AutoModelForSeq2SeqLM

# The standard deviation, in nats, of the noise that a beam search must withstand to count as free of near-ties.
BEAM_NOISE = 0.01
BEAM_TRIALS = 4
ROUTER_MARGIN = 0.005


def load(source, **options):
    is_t5 = not {"gguf_file", "config"} & options.keys() and AutoConfig.from_pretrained(source).is_encoder_decoder
    loader = AutoModelForSeq2SeqLM if is_t5 else AutoModelForCausalLM
    model, report = loader.from_pretrained(
        source, dtype=torch.float32, attn_implementation="eager", output_loading_info=True, **options
    )
    # transformers fills a missing tensor at random, and only warns.
    assert not report["missing_keys"] and not report["unexpected_keys"], report
    return model


def load_by_layer(source):
    """Computes in float32 too, but widens each layer of a bfloat16 model only while it runs, which halves the memory."""
    model = AutoModelForCausalLM.from_pretrained(source, dtype=torch.bfloat16, attn_implementation="eager")

    def widen(layer, _):
        layer.float()

    def narrow(layer, *_):
        layer.bfloat16()

    for layer in model.model.layers:
        layer.register_forward_pre_hook(widen)
        layer.register_forward_hook(narrow)
    for module in (model.model.embed_tokens, model.model.norm, model.lm_head):
        module.float()
    return model


def with_adapter(model, folder):
    adapted = PeftModel.from_pretrained(model, folder)
    with safe_open(f"{folder}/adapter_model.safetensors", "pt") as stored:
        assert set(stored.keys()) == set(get_peft_model_state_dict(adapted, save_embedding_layers=False))
    return adapted


def rounded(values):
    return [round(float(value), 4) for value in values]


def _generate(model, prompt, max_tokens, **options):
    ids = torch.tensor([prompt])
    output = model.generate(
        input_ids=ids,
        attention_mask=torch.ones_like(ids),
        max_new_tokens=max_tokens,
        do_sample=False,
        return_dict_in_generate=True,
        **options,
    )
    return output.sequences[0, 1 if model.config.is_encoder_decoder else len(prompt) :].tolist(), output


def greedy(model, prompt, max_tokens):
    """Each token comes with its logprob, and with its margin over the runner-up."""
    tokens, output = _generate(model, prompt, max_tokens, output_logits=True)
    best = torch.cat(output.logits).log_softmax(-1).topk(2).values
    return {"prompt": prompt, "tokens": tokens, "logprobs": rounded(best[:, 0]), "margins": rounded(best[:, 0] - best[:, 1])}


def routes_firmly(model, tokens):
    """Whether no choice of experts is a near-tie. One that is changes every score after it, by far."""
    if model.config.model_type != "mixtral":
        return True
    best = torch.cat(model(input_ids=torch.tensor([tokens]), output_router_logits=True).router_logits).topk(3).values
    return bool((best[:, 1] - best[:, 2]).min() > ROUTER_MARGIN)


def scored(model, prompt):
    """The logprob of each token of the prompt but the first."""
    ids = torch.tensor([prompt])
    logprobs = model(input_ids=ids).logits[0, :-1].log_softmax(-1)
    return {"prompt": prompt, "logprobs": rounded(logprobs.gather(1, ids[0, 1:, None])[:, 0])}


def beam_search(model, prompt, beams, length_penalty, max_tokens):
    options = {"num_beams": beams, "length_penalty": length_penalty, "early_stopping": False}
    tokens, _ = _generate(model, prompt, max_tokens, **options)
    torch.manual_seed(1)
    noise = [lambda _, scores: scores + BEAM_NOISE * torch.randn_like(scores)]
    trials = (_generate(model, prompt, max_tokens, logits_processor=noise, **options)[0] for _ in range(BEAM_TRIALS))
    return {
        "prompt": prompt,
        "beams": beams,
        "lengthPenalty": length_penalty,
        "maxTokens": max_tokens,
        "tokens": tokens,
        "nearTie": any(trial != tokens for trial in trials),
        "equalsGreedy": tokens == _generate(model, prompt, max_tokens)[0],
    }
