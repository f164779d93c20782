// Where a run writes: its output, the progress file beside it, and the lock that keeps a second run out of both.
import { hash } from "node:crypto";
import { once } from "node:events";
import { existsSync, fstatSync, realpathSync, type Stats, statSync } from "node:fs";
import { access, constants, mkdtemp, realpath, rm, stat } from "node:fs/promises";
import { createServer } from "node:net";
import { tmpdir } from "node:os";
import { basename, dirname, join, sep } from "node:path";
import { STANDARD_INPUT } from "../../batch/input/input-file.js";
import { draftOf } from "../../batch/line-file.js";
import { errorCode } from "../../protocol/errors.js";
import { isListening } from "../../system/socket.js";
import { type OutputFile, outputAt } from "./output-file.js";
import type { ProgressCopy } from "./progress-copy.js";

export interface Destination extends AsyncDisposable {
  /** The output, as the user named it. */
  name: string;
  /** A path on this machine. For an output in S3, only its folder exists. */
  output: string;
  file: OutputFile;
  progress: string;
  /** Only for an output in S3. */
  copy?: ProgressCopy;
  /** For a working file that needs a name, such as the rows that go to a server. */
  scratch: string;
}

/** The paths of an output, and of the files that a run keeps beside it. */
export function pathsAround(output: string): Pick<Destination, "output" | "progress" | "scratch"> {
  return { output, progress: `${output}.progress`, scratch: `${output}.progress.upload` };
}

/** A listening socket ends with its process however that ends, so this lock is never stale and never waits. */
export async function lock(output: string, name = output): Promise<AsyncDisposable> {
  const socket = `plateau-batch-${hash("sha256", output).slice(0, 16)}.sock`;
  // A socket in Linux's abstract namespace has no file, so it does not depend on TMPDIR and cannot outlive a kill.
  const isAbstract = process.platform === "linux";
  const address = isAbstract ? `\0${socket}` : join(tmpdir(), socket);
  const server = createServer((caller) => caller.destroy()).unref();
  const listen = () => once(server.listen(address), "listening");
  await listen().catch(async (error) => {
    if (errorCode(error) !== "EADDRINUSE") throw error;
    if (isAbstract || (await isListening(address)))
      throw new Error(`Another plateau batch is writing ${name}.`);
    await rm(address, { force: true });
    await listen();
  });
  return { [Symbol.asyncDispose]: async () => void server.close() };
}

async function refuseToDestroy(inputs: Stats[], path: string): Promise<void> {
  if (!existsSync(path)) return;
  const target = await stat(path);
  if (!target.isFile()) throw new Error(`${path} is not a regular file. Give -o the name of one.`);
  if (inputs.some(({ dev, ino }) => dev === target.dev && ino === target.ino)) {
    throw new Error(`${path} is the input. Give -o another name.`);
  }
}

export function hasNoProgress(name: string): Error {
  return new Error(
    `${name} exists, with no progress file beside it. Give -o another name, or add --restart to replace it.`,
  );
}

export async function claimDestination(paths: string[], name: string, restart = false): Promise<Destination> {
  // Standard input may be a file too. An input that is missing is reported when it is read.
  const inputs = paths.flatMap((path) =>
    path === STANDARD_INPUT ? fstatSync(0) : existsSync(path) ? statSync(path) : [],
  );
  const folder = await realpath(dirname(name)).catch(() => {
    throw new Error(`The folder ${dirname(name)} does not exist.`);
  });
  const output = await realpath(name).catch(() => join(folder, basename(name)));
  const folders = paths.filter((path) => statSync(path, { throwIfNoEntry: false })?.isDirectory());
  const around = folders.find((path) => output.startsWith(realpathSync(path) + sep));
  if (around) throw new Error(`${name} would be part of the input ${around}. Put it outside that folder.`);
  const { progress, scratch } = pathsAround(output);
  for (const path of [output, progress, scratch].flatMap((each) => [each, draftOf(each)]))
    await refuseToDestroy(inputs, path);
  await access(dirname(output), constants.W_OK);
  // An empty file is what mktemp leaves.
  if (!restart && existsSync(output) && !existsSync(progress) && (await stat(output)).size > 0)
    throw hasNoProgress(name);
  return { name, output, file: outputAt(output, progress), progress, scratch, ...(await lock(output)) };
}

/** For a run that writes no output, and saves nothing. */
export async function scratchDestination(): Promise<Destination> {
  const folder = await mkdtemp(join(tmpdir(), "plateau-batch-"));
  const output = join(folder, "output");
  const remove = () => rm(folder, { recursive: true, force: true });
  return { name: output, ...pathsAround(output), file: outputAt(output), [Symbol.asyncDispose]: remove };
}
