// /v1/files, as OpenAI has it. An upload streams to disk, and a download from it.
import { open } from "node:fs/promises";
import multipart, { type MultipartFile } from "@fastify/multipart";
import type { FastifyRequest } from "fastify";
import { Type } from "typebox";
import { FileObject, type FileRecord, type Files, fileObjectOf } from "../hosted/files.js";
import { badRequest, errorCode, messageOf, PlateauError } from "../protocol/errors.js";
import { quote } from "../protocol/request-check.js";
import { IdParams } from "../protocol/schema.js";
import { formatBytes } from "../protocol/units.js";
import { newId } from "../queue/ids.js";
import type { Api } from "./context.js";
import { Page, PageQuery, pageOf } from "./paging.js";

/** Room for the form's other fields, beyond the file. */
const FORM_BYTES = 64 * 2 ** 10;
const MOST_NAME_CHARACTERS = 255;

interface FileLimits {
  maxBytes: number;
  retentionMs: number;
}

function tooLarge(maxBytes: number): PlateauError {
  const message = `The file is over the limit of ${formatBytes(maxBytes)} (--max-file-bytes). Split it.`;
  return new PlateauError(413, "file_too_large", message, "file");
}

async function save(
  { file: stream }: MultipartFile,
  files: Files,
  { id, owner }: Pick<FileRecord, "id" | "owner">,
  maxBytes: number,
): Promise<number> {
  const file = await open(files.contentPath(id), "wx", 0o600);
  try {
    let bytes = 0;
    for await (const block of stream) {
      bytes += block.length;
      if (bytes > maxBytes) throw tooLarge(maxBytes);
      await files.reserve(id, owner, bytes);
      await file.writeFile(block);
    }
    await file.datasync();
    return bytes;
  } finally {
    await file.close();
  }
}

function checkPurpose(purpose: unknown): void {
  if (purpose === "batch") return;
  throw badRequest("invalid_value", `purpose must be "batch", but is ${quote(purpose ?? null)}.`, "purpose");
}

/** Fields can come after the file, so the file is kept only once the whole form has been read. */
async function receive(
  request: FastifyRequest,
  files: Files,
  id: string,
  limits: FileLimits,
): Promise<FileRecord> {
  let saved: { bytes: number; filename: string } | undefined;
  const fields = new Map<string, unknown>();
  for await (const part of request.parts()) {
    if (part.type === "field") {
      if (part.fieldname === "purpose") checkPurpose(part.value);
      fields.set(part.fieldname, part.value);
    } else if (part.fieldname === "file") {
      const filename = (part.filename ?? "").slice(0, MOST_NAME_CHARACTERS);
      saved = { bytes: await save(part, files, { id, owner: request.owner }, limits.maxBytes), filename };
    } else break;
  }
  if (!saved) throw badRequest("missing_field", 'The form needs a file, in a part named "file".', "file");
  checkPurpose(fields.get("purpose"));
  const seconds = Number(fields.get("expires_after[seconds]") ?? Number.POSITIVE_INFINITY);
  if (!(seconds >= 1))
    throw badRequest("invalid_value", "expires_after needs at least 1 second.", "expires_after");
  const createdAt = Date.now();
  const eraseAt = createdAt + Math.min(limits.retentionMs, 1000 * seconds);
  return { id, owner: request.owner, createdAt, eraseAt, purpose: "batch", ...saved };
}

function uploadFault(error: unknown): unknown {
  if (error instanceof PlateauError) return error;
  if (errorCode(error) === "ENOSPC" || errorCode(error) === "EDQUOT") {
    return new PlateauError(507, "disk_full", "The server's disk is full. Delete some files, and try again.");
  }
  if (error instanceof Error && "syscall" in error) return error;
  return badRequest(
    "invalid_form",
    `The upload must be multipart/form-data with one file: ${messageOf(error)}.`,
  );
}

export async function addFileRoutes(app: Api, files: Files, limits: FileLimits): Promise<void> {
  // One byte over, so that a file which is too large is seen to be, and not cut short.
  await app.register(multipart, {
    limits: { fileSize: limits.maxBytes + 1, files: 1, fields: 8, fieldSize: 1024 },
  });
  const tags = ["files"];
  const params = IdParams;
  const response = { 200: FileObject };

  const upload = {
    summary: "Upload a batch's input",
    description: 'A form with the JSONL as `file`, and "batch" as `purpose`.',
    consumes: ["multipart/form-data"],
  };
  app.post("/v1/files", { schema: { ...upload, tags, response } }, async (request, reply) => {
    const id = newId("file");
    try {
      if (Number(request.headers["content-length"]) > limits.maxBytes + FORM_BYTES)
        throw tooLarge(limits.maxBytes);
      return fileObjectOf(await files.create(id, () => receive(request, files, id, limits)));
    } catch (error) {
      // A client that is still sending would otherwise see a broken connection, and never the reason.
      request.raw.unpipe().resume();
      reply.header("x-should-retry", "false");
      throw uploadFault(error);
    }
  });

  const querystring = Type.Object({
    after: PageQuery.properties.after,
    limit: Type.Integer({ minimum: 1, maximum: 10_000, default: 10_000 }),
    order: Type.Enum(["asc", "desc"], { default: "desc" }),
    purpose: Type.Optional(Type.String()),
  });
  const list = { summary: "List files", tags, querystring, response: { 200: Page(FileObject) } };
  app.get("/v1/files", { schema: list }, async ({ owner, query }) => {
    const wanted = (file: FileRecord) => file.purpose === (query.purpose ?? file.purpose);
    const { items, hasMore } = await files.page(owner, query, wanted);
    return pageOf(items.map(fileObjectOf), hasMore);
  });

  const read = { summary: "Describe a file", tags, params, response };
  app.get("/v1/files/:id", { schema: read }, ({ owner, params }) =>
    files.find(owner, params.id).then(fileObjectOf),
  );

  const download = { summary: "Download a file", tags, params };
  app.get("/v1/files/:id/content", { schema: download }, async ({ owner, params }, reply) => {
    const { id, bytes } = await files.find(owner, params.id);
    const content = await open(files.contentPath(id));
    reply.headers({ "content-length": bytes, "x-content-type-options": "nosniff" });
    return reply.type("application/octet-stream").send(content.createReadStream());
  });

  app.delete("/v1/files/:id", { schema: { summary: "Delete a file", tags, params } }, async (request) => {
    const { id } = await files.find(request.owner, request.params.id);
    await files.remove(id);
    return { id, object: "file", deleted: true };
  });
}
