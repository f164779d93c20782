// Every family that the import covers.
import type { Family } from "../family.js";
import { bert } from "./bert.js";
import { gemma3 } from "./gemma3.js";
import { gemma4 } from "./gemma4.js";
import { gptOss } from "./gpt-oss.js";
import { llama } from "./llama.js";
import { qwen2, qwen3, qwen3Experts } from "./qwen.js";
import { smollm3 } from "./smollm3.js";
import { t5 } from "./t5.js";

export const FAMILIES: Family[] = [
  llama,
  smollm3,
  qwen2,
  qwen3,
  qwen3Experts,
  gemma3,
  gemma4,
  gptOss,
  t5,
  bert,
];
