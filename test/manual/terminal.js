// A new user's terminal: a fresh folder, `plateau` on the path, and the servers that the manual takes for granted.

import { cpSync, mkdirSync, mkdtempSync, readFileSync, rmSync, symlinkSync, writeFileSync } from "node:fs";
import { connect } from "node:net";
import { tmpdir } from "node:os";
import { join } from "node:path";
import { DEFAULT_MODEL } from "../../dist/model/default-model.js";
import { DEVICE } from "../support/device.js";
import { freePort, launch, until } from "../support/processes.js";
import { startReceiver } from "../support/receiver.js";
import { startRedis } from "../support/redis.js";
import { s3Variables, startS3 } from "../support/s3.js";
import { ROOT } from "./pages.js";

const DEFAULT_REPOSITORY = DEFAULT_MODEL.split(":")[1];
const SMALL_REPOSITORY = "HuggingFaceTB/SmolLM2-135M-Instruct";
const [API_PORT, REDIS_PORT, COLLECTOR_PORT] = ["8080", "6379", "4318"];
const NAMED_PORT = /(?<=localhost:|127\.0\.0\.1:|--port |\.listen\()\d{4,5}\b/g;

const SERVICE = /^(?:\w+=\S+ )*plateau (serve|api|worker)\b/;
const USES_API = /(localhost|127\.0\.0\.1):8080|plateau (jobs|batches)\b|redis\.sock/;
const FAILED_WORK = /"msg":"(A job|A batch|Rows of a batch) failed/;

/** Commands on the path. `plateau jobs` gets its server here, since PLATEAU_SERVER would also send each batch there. */
const commandsFor = (url) => ({
  plateau: `case $1 in jobs | batches) export PLATEAU_SERVER=${url} ;; esac
exec "${process.execPath}" "${ROOT}/dist/cli/main.js" "$@"`,
  // The file tells of a failure that a pipe or a $(...) would hide.
  curl: `PATH=\${PATH#*:} curl --no-progress-meter --fail-with-body "$@" || { touch "$(dirname "$0")/curl-failed"; exit 22; }`,
  npm: "echo 'An example that installs packages needs a mark: <!-- not run: REASON -->' >&2; exit 1",
  pip: 'exec npm "$@"',
});

const accepts = (port) =>
  new Promise((resolve) => {
    const socket = connect(port, "127.0.0.1", () => socket.end(() => resolve(true)));
    socket.on("error", () => resolve(false));
  });

export class Terminal {
  #home = mkdtempSync(join(tmpdir(), "plateau-manual-"));
  #bin = join(this.#home, "bin");
  folder = join(this.#home, "work");
  #cwd = this.folder;
  #env = {};
  /** The test's own port for each that the examples name. */
  #ports = new Map();
  /** What runs in the background. A server's key is its port, so that a later one takes its place. */
  #services = new Map();
  #processes = [];
  #closers = [];

  /** `code` is all that will be typed, which says what must be running. */
  async open(code) {
    cpSync(join(ROOT, "docs"), join(this.folder, "docs"), { recursive: true });
    // Programs in the folder import the clone's packages, and the clone itself as "plateau-worker".
    symlinkSync(join(ROOT, "node_modules"), join(this.#home, "node_modules"));
    mkdirSync(join(this.folder, "node_modules"));
    symlinkSync(ROOT, join(this.folder, "node_modules/plateau-worker"));
    writeFileSync(join(this.folder, "package.json"), '{ "type": "module" }');

    for (const port of [API_PORT, ...(code.match(NAMED_PORT) ?? [])]) this.#ports.set(port, await freePort());
    await this.#startNeighbours(code);
    const url = `http://127.0.0.1:${this.#ports.get(API_PORT)}`;
    mkdirSync(this.#bin);
    for (const [name, script] of Object.entries(commandsFor(url)))
      writeFileSync(join(this.#bin, name), `#!/bin/sh\n${script}\n`, { mode: 0o755 });
    this.#env = {
      ...s3Variables(url),
      ...this.#env,
      PATH: `${this.#bin}:${process.env.PATH}`,
      PLATEAU_PORT: String(this.#ports.get(API_PORT)),
      PLATEAU_MODEL: `hf:${SMALL_REPOSITORY}:Q8_0`,
      PLATEAU_DEVICE: DEVICE,
      PLATEAU_THREADS: "1",
      PLATEAU_KV_TOKENS: "8192",
      // With these, a client that names no address reaches nothing beyond this test.
      OPENAI_BASE_URL: `${url}/v1`,
      ANTHROPIC_BASE_URL: url,
    };
  }

  async #startNeighbours(code) {
    if (code.includes(REDIS_PORT)) {
      const redis = await startRedis({ tcp: true });
      this.#closers.push(redis.stop);
      this.#ports.set(REDIS_PORT, new URL(redis.url).port);
    }
    if (this.#ports.has(COLLECTOR_PORT)) {
      const collector = await startReceiver();
      this.#closers.push(collector.close);
      this.#ports.set(COLLECTOR_PORT, new URL(collector.url).port);
    }
    if (code.includes("s3://my-bucket")) {
      const s3 = await startS3();
      this.#closers.push(s3.stop);
      await s3.client.createBucket({ Bucket: "my-bucket" });
      this.#env = s3.env;
    }
  }

  #localized(code) {
    return code
      .replace(/\b\d{4,5}\b/g, (number) => this.#ports.get(number) ?? number)
      .replaceAll("--host 0.0.0.0", "--host 127.0.0.1")
      .replaceAll(DEFAULT_REPOSITORY, SMALL_REPOSITORY);
  }

  #launch(script) {
    const child = launch("bash", ["-eo", "pipefail", "-c", script], { cwd: this.#cwd, env: this.#env });
    this.#processes.push(child);
    return child;
  }

  async #startService(command) {
    const [, role] = SERVICE.exec(command);
    const key = role === "worker" ? command : (/--port (\d+)/.exec(command)?.[1] ?? API_PORT);
    await this.#services.get(key)?.stop();
    const service = this.#launch(`exec env ${this.#localized(command.replace(/\s&(\s+#.*)?$/, ""))}`);
    this.#services.set(key, service);
    await service.printed(role === "api" ? /Listening on/ : /"msg":"Ready/);
  }

  async #provideApi(code) {
    if (USES_API.test(code) && !this.#services.has(API_PORT)) await this.#startService("plateau serve");
  }

  /** Keeps the shell's variables and folder for the commands that follow. */
  async #runToEnd(script) {
    const saved = join(this.#home, "variables");
    const shell = this.#launch(
      `set -a\n${script}\ntest ! -e "${this.#bin}/curl-failed"\nenv -0 > "${saved}"`,
    );
    const code = await shell.exited;
    rmSync(join(this.#bin, "curl-failed"), { force: true });
    if (code !== 0) throw new Error(`It exited with ${code}:\n${shell.output()}`);
    const variables = readFileSync(saved, "utf8").matchAll(/([^=]+)=([^\0]*)\0/g);
    this.#env = Object.fromEntries([...variables].map(([, name, value]) => [name, value]));
    this.#cwd = this.#env.PWD;
    return shell.output();
  }

  save(name, code) {
    writeFileSync(join(this.#cwd, name), this.#localized(code));
  }

  /** Runs shell commands, and gives what they printed. One that starts a service is done once that is ready. */
  async type(code) {
    const lines = code.replace(/^npm start( --(?= ))?/gm, "plateau serve").split(/(?<!\\)\n/);
    let printed = "";
    while (lines.length > 0) {
      const next = lines.findIndex((line) => SERVICE.test(line));
      const script = lines.splice(0, next < 0 ? lines.length : next).join("\n");
      await this.#provideApi(script.replace(/^#.*/gm, ""));
      printed += await this.#runToEnd(this.#localized(script));
      if (next >= 0) await this.#startService(lines.shift());
    }
    return printed;
  }

  /** Saves a program and runs it. One that listens on a port is left running. */
  async execute(interpreter, name, code) {
    this.save(name, code);
    await this.#provideApi(code);
    const command = `"${interpreter}" "${name}"`;
    const [, port] = /\.listen\((\d+)/.exec(code) ?? [];
    if (!port) return this.#runToEnd(command);
    const server = this.#launch(`exec ${command}`);
    const listens = () => accepts(this.#ports.get(port));
    const ended = server.exited.then(() => Promise.reject(new Error(`It ended early:\n${server.output()}`)));
    await Promise.race([until(listens, `${name} to listen`), ended]);
    return "";
  }

  /** The lines in the services' logs that tell of a failed job, or of a batch with failed rows. */
  failedWork() {
    const lines = this.#processes.flatMap((child) => child.output().split("\n"));
    return lines.filter((line) => FAILED_WORK.test(line));
  }

  async close() {
    await Promise.all(this.#processes.map((child) => child.stop()));
    for (const close of this.#closers) await close();
    rmSync(this.#home, { recursive: true, force: true });
  }
}
