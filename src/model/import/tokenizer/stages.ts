// The steps that a tokenizer.json puts around its model.

/** One stage of normalizing, splitting or post-processing. */
export interface Stage {
  type?: string;
  normalizers?: Stage[];
  pretokenizers?: Stage[];
  processors?: Stage[];
  pattern?: { Regex?: string; String?: string };
  use_regex?: boolean;
  individual_digits?: boolean;
  add_prefix_space?: boolean;
  prepend_scheme?: string;
  precompiled_charsmap?: string;
  lowercase?: boolean;
  strip_accents?: boolean | null;
  handle_chinese_chars?: boolean;
  cls?: [string, number];
  sep?: [string, number];
  single?: { SpecialToken?: { id: string } }[];
}

export function stagesOf(part: unknown): Stage[] {
  if (!part) return [];
  const { normalizers, pretokenizers, processors } = part as Stage;
  const inner = normalizers ?? pretokenizers ?? processors;
  return Array.isArray(inner) ? inner.flatMap(stagesOf) : [part as Stage];
}
