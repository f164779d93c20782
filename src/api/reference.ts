// The OpenAPI reference at /docs, made from the routes' own schemas.
import { readFileSync } from "node:fs";
import swagger from "@fastify/swagger";
import swaggerUi from "@fastify/swagger-ui";
import type { Api } from "./context.js";

/** It sees only the routes that are added after it. */
export async function addReference(app: Api): Promise<void> {
  const { version, description } = JSON.parse(
    readFileSync(new URL("../../package.json", import.meta.url), "utf8"),
  );
  await app.register(swagger, {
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
