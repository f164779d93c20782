// A build inside a container starts no more compilers than the container's memory holds.
import { chmodSync, mkdirSync, readFileSync, symlinkSync, writeFileSync } from "node:fs";
import { basename, join } from "node:path";
import { expect, onTestFinished, test, vi } from "vitest";
import { buildPlugin } from "../../dist/addon/cuda/build.js";
import { llamaSource } from "../../dist/addon/llama-source.js";
import { scratchFolder } from "./scratch.js";

/** It notes each start and end, and fails on the fourth file. */
const NVCC = `#!/bin/sh
echo start >> "$0.log"
for output; do :; done
touch "$output"
starts=$(grep -c start "$0.log")
echo end >> "$0.log"
[ "$starts" -lt 4 ]
`;

test.each([0.5, 3])(
  "with a limit of %f GiB, the CUDA plug-in is compiled one file at a time",
  async (gib) => {
    const [cache, source] = [scratchFolder(), await llamaSource()];
    mkdirSync(join(cache, "plateau"));
    symlinkSync(source, join(cache, "plateau", basename(source)));
    const nvcc = join(cache, "nvcc");
    writeFileSync(nvcc, NVCC);
    chmodSync(nvcc, 0o755);
    vi.stubEnv("XDG_CACHE_HOME", cache);
    vi.spyOn(process, "constrainedMemory").mockReturnValue(gib * 2 ** 30);
    onTestFinished(() => void vi.unstubAllEnvs().restoreAllMocks());

    await expect(buildPlugin({ nvcc, root: cache }, [80])).rejects.toThrow(/nvcc failed/);
    expect(readFileSync(`${nvcc}.log`, "utf8")).toBe("start\nend\n".repeat(4));
  },
);
