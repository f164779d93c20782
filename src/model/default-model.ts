// The model that runs when none is named.
export const DEFAULT_MODEL = "hf:HuggingFaceTB/SmolLM3-3B:Q8_0";

/** The default of releases 1 and 2, by the name that it is served under. Their data folders and batches may wait for it. */
export const EARLIER_DEFAULT_NAME = "HuggingFaceTB/SmolLM2-1.7B-Instruct";
export const EARLIER_DEFAULT_MODEL = `hf:${EARLIER_DEFAULT_NAME}:Q8_0`;
