// The OpenAPI reference at /docs, made from the routes' own schemas.
import { readFileSync } from "node:fs";
import swagger from "@fastify/swagger";
import swaggerUi from "@fastify/swagger-ui";
import type { FastifySchema, RouteOptions } from "fastify";
import { Type } from "typebox";
import { UPLOAD_PURPOSES } from "../hosted/files.js";
import { chat } from "../operations/chat.js";
import { ErrorObject } from "../protocol/schema.js";
import type { Api } from "./context.js";

/** The bodies of the routes that have no operation. Without one, the page would fill in every field with a made-up value. */
const EXAMPLES: Record<string, object> = {
  "/v1/jobs": { url: chat.url, body: chat.example },
  "/v1/batches": { input_file_id: "The id that POST /v1/files gave", endpoint: chat.url },
  "/tokenize": { prompt: "Hello, world" },
  "/detokenize": { tokens: [100, 101, 102] },
};

/** An upload is read as a stream, so its route has no schema of a body. */
const UploadForm = Type.Object({
  purpose: Type.Enum(UPLOAD_PURPOSES),
  file: Type.String({ format: "binary" }),
});

const ErrorResponse = Type.Object({ error: ErrorObject }, { description: "An error." });

/** Adds what no route says for itself: its errors, and an example of its body. */
function documented(own: FastifySchema = {}, { url, config }: RouteOptions): FastifySchema {
  const error = config?.operation?.errors?.schema ?? ErrorResponse;
  const schema = own.response ? { ...own, response: { ...own.response, default: error } } : own;
  if (schema.consumes?.includes("multipart/form-data")) return { ...schema, body: UploadForm };
  if (!schema.body) return schema;
  return { ...schema, body: { ...schema.body, examples: [config?.operation?.example ?? EXAMPLES[url]] } };
}

/** It sees only the routes that are added after it. */
export async function addReference(app: Api): Promise<void> {
  const { version, description } = JSON.parse(
    readFileSync(new URL("../../package.json", import.meta.url), "utf8"),
  );
  await app.register(swagger, {
    transform: ({ schema, url, route }) => ({ schema: documented(schema, route), url }),
    openapi: {
      openapi: "3.1.0",
      info: { title: "Plateau", version, description },
      components: { securitySchemes: { apiKey: { type: "http", scheme: "bearer" } } },
      security: [{ apiKey: [] }],
    },
  });
  await app.register(swaggerUi, {
    routePrefix: "/docs",
    theme: { title: "Plateau API" },
    // The default layout adds a bar for loading other addresses, and a badge from an outside validator.
    uiConfig: { layout: "BaseLayout" },
  });
}
