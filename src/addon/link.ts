// A byte pipe to one native engine, in this process or in a child.

export interface Link {
  readonly pid: number;
  /** Resolves, with the reason, once the engine is gone and its memory is returned. */
  readonly ended: Promise<string>;
  /** Set by the link's one reader. The bytes are valid only during the call. */
  onBytes(bytes: Uint8Array): void;
  write(bytes: Uint8Array): void;
  /** Ends the engine without its help, where that is possible. */
  kill(): void;
  close(): Promise<void>;
}

export class EngineGone extends Error {
  override readonly name = "EngineGone";
}
