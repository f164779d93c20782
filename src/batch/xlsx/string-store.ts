// A list of strings that is kept on disk, with its index. Memory does not grow with their number or their size.
import { LineFile } from "../line-file.js";
import { readRange } from "../lines.js";

const OFFSET_BYTES = Float64Array.BYTES_PER_ELEMENT;

export class StringStore {
  length = 0;

  private constructor(
    private readonly texts: LineFile,
    /** Where each text starts, and then where the last one ends. */
    private readonly offsets: LineFile,
  ) {}

  static async temporary(folder: string): Promise<StringStore> {
    const store = new StringStore(await LineFile.temporary(folder), await LineFile.temporary(folder));
    await store.offsets.append(Buffer.alloc(OFFSET_BYTES));
    return store;
  }

  async append(strings: string[]): Promise<void> {
    const texts = Buffer.allocUnsafe(strings.reduce((sum, text) => sum + Buffer.byteLength(text), 0));
    const ends = Buffer.allocUnsafe(OFFSET_BYTES * strings.length);
    const start = await this.texts.flush();
    let written = 0;
    for (const [at, text] of strings.entries()) {
      written += texts.write(text, written);
      ends.writeDoubleLE(start + written, OFFSET_BYTES * at);
    }
    await Promise.all([this.texts.append(texts), this.offsets.append(ends)]);
    this.length += strings.length;
  }

  get(index: number): string {
    const place = OFFSET_BYTES * index;
    const bounds = readRange(this.offsets.file.fd, { start: place, end: place + 2 * OFFSET_BYTES });
    const range = { start: bounds.readDoubleLE(0), end: bounds.readDoubleLE(OFFSET_BYTES) };
    return readRange(this.texts.file.fd, range).toString();
  }

  async [Symbol.asyncDispose](): Promise<void> {
    await Promise.all([this.texts.file.close(), this.offsets.file.close()]);
  }
}
