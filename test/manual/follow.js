// Follows a page as its reader would: every block in order, in one terminal. README.md in this folder has the rules.
import { transformSync } from "rolldown/utils";
import { onTestFinished } from "vitest";
import { TABLE_PACKAGES } from "../batch/pandas.js";
import { ANTHROPIC_SDK, BULLMQ_CLIENT, pythonPath } from "../support/python.js";
import { blocksOf } from "./pages.js";
import { Terminal } from "./terminal.js";

const RUNNABLE = ["sh", "js", "ts", "python"];
const FOR_CONTRIBUTORS = /^(npm (test|run)|npx vitest|node bench\/)/m;

/** The other tests' environments, by what a program imports. The default one has `openai`. */
function pythonFor(code) {
  if (/\banthropic\b/.test(code)) return pythonPath([ANTHROPIC_SDK]);
  if (/\bbullmq\b/.test(code)) return pythonPath([BULLMQ_CLIENT]);
  return /\b(pandas|pyarrow|openpyxl)\b/.test(code) ? pythonPath(TABLE_PACKAGES) : pythonPath();
}

async function run(terminal, { language, code, file }) {
  if (language === "sh") return terminal.type(code);
  if (language === "python") return terminal.execute(await pythonFor(code), file ?? "example.py", code);
  if (language === "js") return terminal.execute(process.execPath, file ?? "example.js", code);
  if (language === "ts")
    return terminal.execute(process.execPath, "example.js", transformSync("example.ts", code).code);
  terminal.save(file, code);
  return "";
}

/** Gives what the block printed, and why it failed if it did. */
async function attempt(terminal, block) {
  const earlier = terminal.failedWork();
  try {
    const printed = await run(terminal, block);
    return { printed, failure: terminal.failedWork().find((line) => !earlier.includes(line)) };
  } catch (error) {
    return { printed: error.message, failure: error.message };
  }
}

/** Throws at the first block that fails. Gives the folder, which lasts until the test ends, and all that was printed. */
export async function follow(page, blocks = blocksOf(page)) {
  const unexplained = blocks.find(({ notRun, fails }) => notRun === "" || fails === "");
  if (unexplained) throw new Error(`${unexplained.place}: the mark before this block needs a reason.`);
  const examples = blocks.filter(
    ({ language, code, file, notRun }) =>
      (RUNNABLE.includes(language) || file) && !notRun && !FOR_CONTRIBUTORS.test(code),
  );
  const terminal = new Terminal();
  onTestFinished(() => terminal.close(), 60_000);
  await terminal.open(examples.map(({ code }) => code).join("\n"));
  let output = "";
  for (const block of examples) {
    const { printed, failure } = await attempt(terminal, block);
    if (process.env.PLATEAU_TEST_PRINT) console.log(`${block.place}\n${printed}`);
    if (failure && !block.fails) throw new Error(`${block.place} failed. ${failure}`);
    if (!failure && block.fails) throw new Error(`${block.place} is marked as failing, and did not fail.`);
    output += printed;
  }
  return { folder: terminal.folder, output };
}
