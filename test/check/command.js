// Runs `plateau check --json`, as a script would.
import { execFile } from "node:child_process";

/** `command` is the program and arguments that stand for `plateau`. */
export function plateauCheck([program, ...command], flags, { env } = {}) {
  return new Promise((resolve, reject) => {
    const args = [...command, "check", "--json", ...flags];
    execFile(program, args, { env: { ...process.env, ...env } }, (error, stdout, stderr) => {
      if (stdout === "") reject(new Error(`plateau check printed no report:\n${stderr}`));
      else resolve({ code: error?.code ?? 0, report: JSON.parse(stdout) });
    });
  });
}
