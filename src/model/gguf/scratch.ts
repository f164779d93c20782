// Memory for one piece or one matrix of an import, which the next one uses again. A buffer that is merely dropped
// has often reached V8's old generation by then, where tens of MiB can wait for a full collection.

/** The buffers that nobody is using, from the smallest. Held weakly, so that they go once the import is over. */
let spares = new WeakRef<ArrayBuffer[]>([]);

function currentSpares(): ArrayBuffer[] {
  const buffers = spares.deref() ?? [];
  spares = new WeakRef(buffers);
  return buffers;
}

/** Its arrays start with whatever was there before, and are valid until it is disposed of. */
export class Scratch implements Disposable {
  readonly #spares = currentSpares();
  readonly #taken: ArrayBuffer[] = [];

  bytes(length: number): Buffer {
    return Buffer.from(this.#take(length), 0, length);
  }

  floats(length: number): Float32Array {
    return new Float32Array(this.#take(4 * length), 0, length);
  }

  words(length: number): Int32Array {
    return new Int32Array(this.#take(4 * length), 0, length);
  }

  [Symbol.dispose](): void {
    this.#spares.push(...this.#taken.splice(0));
    this.#spares.sort((a, b) => a.byteLength - b.byteLength);
  }

  /** A new buffer replaces the largest spare one, so there are never more than have been in use at once. */
  #take(bytes: number): ArrayBuffer {
    const fitting = this.#spares.findIndex(({ byteLength }) => byteLength >= bytes);
    if (fitting < 0) this.#spares.pop();
    const [buffer = new ArrayBuffer(bytes)] = fitting < 0 ? [] : this.#spares.splice(fitting, 1);
    this.#taken.push(buffer);
    return buffer;
  }
}
