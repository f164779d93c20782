// The fields of a request that give its reply a structure. Schemas are `unknown` until they are compiled.

export interface ResponseFormat {
  type: "text" | "json_object" | "json_schema";
  json_schema?: { schema?: unknown } | null;
}

export interface Tool {
  function: { name: string; parameters?: unknown };
}

export type ToolChoice = "none" | "auto" | "required" | { function: { name: string } };

export interface StructuredFields {
  response_format?: ResponseFormat | null;
  tools?: Tool[] | null;
  tool_choice?: ToolChoice | null;
  parallel_tool_calls?: boolean | null;
}
