// Finds repeated custom_ids: a hash table with linear probing, at 16 bytes an id however long it is.
import { hash } from "node:crypto";

/** Three words of the id's SHA-256, then its line. Lines count from 1, so 0 marks a free entry. */
const WORDS = 4;
const LINE = 3;

export class SeenIds {
  #table = new Uint32Array(1024 * WORDS);
  #count = 0;
  readonly #entry = new Uint32Array(WORDS);

  /** Returns the line that had this id first, if one did. */
  add(id: string, line: number): number | undefined {
    const entry = this.#entry;
    // As JSON, since UTF-8 would turn all lone surrogates into one character.
    const digest = hash("sha256", JSON.stringify(id), "hex");
    for (let word = 0; word < LINE; word++) {
      entry[word] = Number.parseInt(digest.slice(word * 8, word * 8 + 8), 16);
    }
    entry[LINE] = line;
    const earlier = this.#insert(entry, 0);
    if (earlier === undefined && ++this.#count * WORDS > this.#table.length * 0.8) this.#grow();
    return earlier;
  }

  #insert(from: Uint32Array, offset: number): number | undefined {
    const table = this.#table;
    for (let at = ((from[offset] ?? 0) * WORDS) % table.length; ; at = (at + WORDS) % table.length) {
      if (table[at + LINE] === 0) {
        for (let word = 0; word < WORDS; word++) table[at + word] = from[offset + word] ?? 0;
        return undefined;
      }
      let same = 0;
      while (same < LINE && table[at + same] === from[offset + same]) same++;
      if (same === LINE) return table[at + LINE];
    }
  }

  #grow(): void {
    const old = this.#table;
    this.#table = new Uint32Array(old.length * 2);
    for (let at = 0; at < old.length; at += WORDS) if (old[at + LINE] !== 0) this.#insert(old, at);
  }
}
