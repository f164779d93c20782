// The message for a checkpoint that is valid, but that the import does not cover.

export class NotImportable extends Error {
  constructor(
    source: string,
    readonly reason: string,
  ) {
    super(
      `${source} cannot be imported: ${reason}. Use a GGUF build of the model instead: many are published as ` +
        "hf:OWNER/NAME-GGUF, and llama.cpp's convert_hf_to_gguf.py makes one.",
    );
  }
}
