// Finds a Redis server to run. If the machine has none, it gets one from the system's packages, without root.
import { execFile } from "node:child_process";
import { existsSync } from "node:fs";
import { mkdir, readdir, rename, rm, writeFile } from "node:fs/promises";
import { join } from "node:path";
import { promisify } from "node:util";
import which from "which";
import { messageOf } from "../../protocol/errors.js";
import { makeOnce } from "../../system/build-step.js";
import { defaultCacheDir } from "../../system/cache-dir.js";

const INSTALL_COMMANDS = {
  "apt-get": "sudo apt-get install redis-server",
  dnf: "sudo dnf install redis",
  apk: "sudo apk add redis",
  pacman: "sudo pacman -S valkey",
  zypper: "sudo zypper install redis",
  brew: "brew install redis",
};

/** Runs the unpacked server with the libraries that were unpacked beside it. */
const LAUNCHER = `#!/bin/sh
root=\${0%/*}/root
for folder in "$root"/usr/lib/*-linux-* "$root"/lib/*-linux-*; do libraries=$folder\${libraries:+:$libraries}; done
LD_LIBRARY_PATH=$libraries exec "$root/usr/bin/redis-server" "$@"
`;

const onPath = (name: string) => which.sync(name, { nothrow: true });

async function run(tool: string, args: string[], cwd?: string): Promise<string> {
  return (await promisify(execFile)(tool, args, { cwd, env: { ...process.env, LC_ALL: "C" } })).stdout;
}

/** Apt keeps its lists in a folder of ours, since the system's may be empty and only root can fill them. */
async function unpackWithApt(folder: string): Promise<void> {
  const draft = `${folder}.partial`;
  const work = join(draft, "apt");
  await rm(draft, { recursive: true, force: true });
  await mkdir(join(work, "lists", "partial"), { recursive: true });
  const places = ["-o", `Dir::State::Lists=${work}/lists`, "-o", `Dir::Cache=${work}`];
  const apt = (...args: string[]) => run("apt-get", [...places, ...args], work);

  await apt("update");
  const plan = await apt("install", "--simulate", "--no-install-recommends", "redis-server");
  const missing = [...plan.matchAll(/^Inst (\S+)/gm)].map(([, name]) => String(name));
  await apt("download", ...new Set(["redis-server", "redis-tools", ...missing]));
  for (const file of await readdir(work)) {
    if (file.endsWith(".deb")) await run("dpkg-deb", ["--extract", file, join(draft, "root")], work);
  }
  await rm(work, { recursive: true });
  await writeFile(join(draft, "redis-server"), LAUNCHER, { mode: 0o755 });
  await run(join(draft, "redis-server"), ["--version"]);
  await rename(draft, folder);
}

async function obtain(manager: string | undefined, folder: string): Promise<string | null> {
  if (manager === "apt-get") return join(await makeOnce(folder, () => unpackWithApt(folder)), "redis-server");
  await run("brew", ["install", "redis"]);
  return onPath("redis-server");
}

/** The path of a program that runs as `redis-server` does. */
export async function provideRedisServer(say: (message: string) => void): Promise<string> {
  const folder = join(defaultCacheDir(), "redis");
  const installed = onPath("redis-server") ?? onPath("valkey-server");
  if (installed || existsSync(folder)) return installed ?? join(folder, "redis-server");

  const [manager, command] = Object.entries(INSTALL_COMMANDS).find(([tool]) => onPath(tool)) ?? [];
  let trouble = "";
  if (manager === "apt-get" || manager === "brew") {
    say(`No Redis server is on PATH, so ${manager} is fetching one`);
    try {
      const program = await obtain(manager, folder);
      if (program) return program;
    } catch (error) {
      trouble = `, and ${manager} could not fetch one (${messageOf(error).trim().split("\n").at(-1)})`;
    }
  }
  const fix = command ? `Run "${command}"` : "Install one";
  throw new Error(
    `Neither redis-server nor valkey-server is on PATH${trouble}. ${fix}, or pass --redis URL.`,
  );
}
