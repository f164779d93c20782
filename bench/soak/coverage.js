// Counts, from the service's own answers, the work that reached each feature. A run in which a count stays at 0 fails.

const LABELS = {
  states: "jobs that held a hybrid's states",
  pictures: "pictures and pages encoded",
  uploads: "uploaded files that the model saw",
  kept: "jobs that kept a prefix",
  found: "turns that found their prefix",
  foundOnHybrid: "turns that found their prefix on the hybrid",
  messages: "replies in Anthropic's format",
  stored: "results read back from the store",
};

export class Coverage {
  #counts = Object.fromEntries(Object.keys(LABELS).map((feature) => [feature, 0]));

  /** `amount` may be a boolean. */
  add(feature, amount = 1) {
    this.#counts[feature] += Number(amount);
  }

  addReceipt({ state_bytes_reserved, images_encoded = 0, kv_tokens_kept }) {
    this.add("states", state_bytes_reserved > 0);
    this.add("pictures", images_encoded);
    this.add("kept", kv_tokens_kept > 0);
  }

  /** `first` and `second` are finished jobs. A template's opening, which any two jobs share, is under half of a prompt. */
  addTurns(first, second) {
    const { cached_tokens } = second.result.usage.prompt_tokens_details;
    const feature = second.memory.state_bytes_reserved > 0 ? "foundOnHybrid" : "found";
    this.add(feature, cached_tokens > first.result.usage.prompt_tokens / 2);
  }

  /** By their labels. */
  get counts() {
    return Object.fromEntries(
      Object.entries(LABELS).map(([feature, label]) => [label, this.#counts[feature]]),
    );
  }
}

/** The request that goes on from a chat's reply. */
export function nextTurn(body, reply) {
  const answer = { role: "assistant", content: reply.choices[0].message.content };
  return { ...body, messages: [...body.messages, answer, { role: "user", content: "And then?" }] };
}
