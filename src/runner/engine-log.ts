// Where a runner says what happens to its engine.

type Write = (fields: object, message: string) => void;

/** A pino logger is one. */
export interface EngineLog {
  info: Write;
  warn: Write;
  error: Write;
}

const toStderr: Write = (_fields, message) => void process.stderr.write(`${message}\n`);

export const WARNINGS_TO_STDERR: EngineLog = { info() {}, warn: toStderr, error: toStderr };
