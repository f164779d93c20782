// Every family that the import covers.
import type { Family } from "../description/family.js";
import { bert } from "./bert.js";
import { gemma3 } from "./gemma3.js";
import { gemma4 } from "./gemma4.js";
import { gptOss } from "./gpt-oss.js";
import { granite, graniteHybrid } from "./granite.js";
import { lfm2, lfm2Experts } from "./lfm2.js";
import { llama } from "./llama.js";
import { nemotronH, nemotronHExperts } from "./nemotron-h.js";
import { qwen2, qwen3, qwen3Experts } from "./qwen.js";
import { qwen3Next, qwen35, qwen35Experts } from "./qwen35.js";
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
  qwen35,
  qwen35Experts,
  qwen3Next,
  lfm2,
  lfm2Experts,
  graniteHybrid,
  granite,
  nemotronH,
  nemotronHExperts,
  t5,
  bert,
];
