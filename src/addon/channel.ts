// Calls and events over a link. A frame is a 4-byte length, then a MessagePack map.
import { decode, encode } from "@msgpack/msgpack";
import { EngineGone, type Link } from "./link.js";

/** Every frame from the engine answers the call with its id. A call ends with a `result` or an `error`. */
export interface Frame {
  id: number;
  result?: unknown;
  error?: string;
  event?: string;
}

interface OpenCall {
  resolve(result: unknown): void;
  reject(error: Error): void;
  onEvent?(frame: Frame): void;
}

export function encodeFrame(message: object): Buffer {
  const body = encode(message, { ignoreUndefined: true });
  const frame = Buffer.allocUnsafe(4 + body.length);
  frame.writeUInt32LE(body.length);
  frame.set(body, 4);
  return frame;
}

/** Reassembles frames from bytes that arrive in any cuts. */
export class FrameReader {
  #header = Buffer.alloc(4);
  #target: Uint8Array = this.#header;
  #filled = 0;

  *read(bytes: Uint8Array): Generator<unknown> {
    for (let at = 0; at < bytes.length; ) {
      const count = Math.min(bytes.length - at, this.#target.length - this.#filled);
      this.#target.set(bytes.subarray(at, at + count), this.#filled);
      at += count;
      this.#filled += count;
      if (this.#filled < this.#target.length) return;
      const whole = this.#target;
      this.#filled = 0;
      this.#target = whole === this.#header ? Buffer.allocUnsafe(this.#header.readUInt32LE()) : this.#header;
      if (whole !== this.#header) yield decode(whole);
    }
  }
}

export class Channel {
  readonly #link: Link;
  readonly #calls = new Map<number, OpenCall>();
  #nextId = 1;
  #gone: string | undefined;

  constructor(link: Link) {
    this.#link = link;
    const reader = new FrameReader();
    link.onBytes = (bytes) => {
      for (const frame of reader.read(bytes)) this.#receive(frame as Frame);
    };
    void link.ended.then((reason) => {
      this.#gone = reason;
      for (const call of this.#calls.values()) call.reject(new EngineGone(reason));
      this.#calls.clear();
    });
  }

  /** Starts a call, and gives its id so that it can be cancelled. */
  start<T>(op: string, fields: object, onEvent?: OpenCall["onEvent"]): { id: number; result: Promise<T> } {
    const id = this.#nextId++;
    const result = new Promise<T>((resolve, reject) => {
      if (this.#gone) throw new EngineGone(this.#gone);
      this.#link.write(encodeFrame({ ...fields, op, id }));
      this.#calls.set(id, { resolve: resolve as OpenCall["resolve"], reject, onEvent });
    });
    return { id, result };
  }

  call<T>(op: string, fields: object = {}): Promise<T> {
    return this.start<T>(op, fields).result;
  }

  /** The cancelled call still ends with its result. */
  cancel(id: number): void {
    this.tell(id, "cancel");
  }

  /** Sends more to a call that is still open. */
  tell(id: number, op: string, fields: object = {}): void {
    if (this.#calls.has(id)) this.#link.write(encodeFrame({ ...fields, op, id }));
  }

  #receive(frame: Frame): void {
    const call = this.#calls.get(frame.id);
    if (frame.event) {
      call?.onEvent?.(frame);
      return;
    }
    this.#calls.delete(frame.id);
    if (frame.error === undefined) call?.resolve(frame.result);
    else call?.reject(new Error(frame.error));
  }
}

/** The engine sends arrays of numbers as raw bytes, which a frame does not align. */
export function typedArray<T>(type: new (buffer: ArrayBuffer) => T, bytes: Uint8Array): T {
  return new type(new Uint8Array(bytes).buffer);
}
