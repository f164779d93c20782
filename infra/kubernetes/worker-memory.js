// Prints the patch that takes the workers' memory limit from the plan for worker.env:
//   node infra/kubernetes/worker-memory.js > infra/kubernetes/worker-memory.yaml
import { execFileSync } from "node:child_process";
import { readFileSync } from "node:fs";
import { fileURLToPath } from "node:url";
import { parseEnv } from "node:util";

const cli = fileURLToPath(new URL("../../dist/cli/main.js", import.meta.url));
const settings = parseEnv(readFileSync(new URL("worker.env", import.meta.url), "utf8"));
const options = { env: { ...process.env, ...settings }, stdio: ["ignore", "pipe", "inherit"] };
const plan = JSON.parse(execFileSync(process.execPath, [cli, "plan", "--json"], options));
const mebibytes = (bytes) => Math.ceil(bytes / 2 ** 20);

console.log(`# Written by worker-memory.js: the plan's ceiling_bytes and container_bytes.
apiVersion: apps/v1
kind: Deployment
metadata:
  name: worker
spec:
  template:
    spec:
      containers:
        - name: worker
          env:
            - { name: PLATEAU_MAX_MEMORY, value: ${mebibytes(plan.ceiling_bytes)}MiB }
          resources:
            requests: { memory: ${mebibytes(plan.container_bytes)}Mi }
            limits: { memory: ${mebibytes(plan.container_bytes)}Mi }`);
