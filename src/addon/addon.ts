// Loads the addon. Its whole surface is a pipe: bytes in, bytes out.
import { createRequire } from "node:module";

export interface NativeEngine {
  /** Copies the first `length` bytes in, and never blocks. */
  write(bytes: Uint8Array, length: number): void;
  /** Frees everything, then calls `onClosed`. */
  close(): void;
}

interface Addon {
  Engine: new (window: Uint8Array, onOutput: (length: number) => void, onClosed: () => void) => NativeEngine;
}

/** One for all engines, so that a closed one leaves no buffer for the collector. */
const window = Buffer.alloc(256 * 2 ** 10);

/** `onOutput` gets the start of one reused window, which is valid only during the call. */
export function startNativeEngine(
  addonPath: string,
  onOutput: (window: Buffer, length: number) => void,
  onClosed: () => void,
): NativeEngine {
  const addon = createRequire(import.meta.url)(addonPath) as Addon;
  return new addon.Engine(window, (length) => onOutput(window, length), onClosed);
}
