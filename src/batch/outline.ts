// Reads what is needed of a long result, such as its status and usage, without parsing it. All that makes a reply
// long is in its lists, so the JSON is scanned once with every list left empty.

const [SPACE, QUOTE, BACKSLASH, OPEN_LIST, CLOSE_LIST] = Buffer.from(' "\\[]');

/** Takes JSON as JSON.stringify writes it, in blocks that may end anywhere. */
export class Outline {
  readonly #kept: Buffer[] = [];
  #depth = 0;
  #inString = false;
  #escaped = false;
  #damaged = false;

  add(block: Buffer): this {
    let from = 0;
    for (let at = 0; at < block.length; at++) {
      const byte = block[at] as number;
      if (byte < (SPACE as number)) this.#damaged = true;
      else if (this.#escaped) this.#escaped = false;
      else if (byte === QUOTE) this.#inString = !this.#inString;
      else if (this.#inString) this.#escaped = byte === BACKSLASH;
      else if (byte === OPEN_LIST && this.#depth++ === 0)
        this.#kept.push(Buffer.from(block.subarray(from, at + 1)));
      else if (byte === CLOSE_LIST && --this.#depth === 0) from = at;
    }
    if (this.#depth === 0) this.#kept.push(Buffer.from(block.subarray(from)));
    return this;
  }

  /** Empty if a list had a control character, as the zeros that a power cut leaves are. */
  get text(): string {
    return this.#damaged ? "" : Buffer.concat(this.#kept).toString();
  }
}

export async function outlineOf(blocks: AsyncIterable<Buffer>): Promise<string> {
  const outline = new Outline();
  for await (const block of blocks) outline.add(block);
  return outline.text;
}
