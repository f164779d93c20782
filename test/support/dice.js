// Seeded random choices, so that one number replays a whole run.

export class Dice {
  #state;

  constructor(seed) {
    this.#state = seed;
  }

  /** An integer from `least` to `most`. */
  int(least, most) {
    this.#state = (this.#state + 0x9e3779b9) | 0;
    let mixed = Math.imul(this.#state ^ (this.#state >>> 16), 0x85ebca6b);
    mixed = Math.imul(mixed ^ (mixed >>> 13), 0xc2b2ae35);
    return least + (((mixed ^ (mixed >>> 16)) >>> 0) % (most - least + 1));
  }

  pick(items) {
    return items[this.int(0, items.length - 1)];
  }

  /** A key of `weights`, each as likely as its share of their sum. */
  weighted(weights) {
    const entries = Object.entries(weights);
    let left = this.int(
      1,
      entries.reduce((sum, [, weight]) => sum + weight, 0),
    );
    for (const [key, weight] of entries) {
      left -= weight;
      if (left <= 0) return key;
    }
  }

  /** From `least` to `most` different items. */
  some(items, least, most) {
    const left = [...items];
    return Array.from(
      { length: this.int(least, most) },
      () => left.splice(this.int(0, left.length - 1), 1)[0],
    );
  }
}
