// Takes the form of POST /v1/files, and streams its file to the store.
import { createHash, type Hash } from "node:crypto";
import type { FastifyRequest } from "fastify";
import { contentKey, type FileRecord, keptMsOf, UPLOAD_PURPOSES } from "../hosted/files.js";
import type { Created } from "../hosted/records.js";
import { badRequest, messageOf, PlateauError } from "../protocol/errors.js";
import { quote } from "../protocol/request-check.js";
import { formatBytes } from "../protocol/units.js";
import { newId } from "../queue/ids.js";
import { idempotencyOf } from "../queue/job/submission.js";
import type { ApiContext } from "./context.js";
import { senderOf } from "./idempotency.js";

/** Room for the form's other fields, beyond the file. */
const FORM_BYTES = 64 * 2 ** 10;
const MOST_NAME_CHARACTERS = 255;
/** An upload is counted against the limits each time that it has grown by this much, and at its end. */
const COUNTED_STEP_BYTES = 2 ** 20;

function tooLarge(maxBytes: number): PlateauError {
  const message = `The file is over the limit of ${formatBytes(maxBytes)} (--max-file-bytes). Split it.`;
  return new PlateauError(413, "file_too_large", message, "file");
}

function checkPurpose(given: unknown) {
  const purpose = UPLOAD_PURPOSES.find((each) => each === given);
  if (purpose) return purpose;
  const message = `purpose must be one of ${UPLOAD_PURPOSES.map((each) => quote(each)).join(", ")}, but is ${quote(given ?? null)}.`;
  throw badRequest("invalid_value", message, "purpose");
}

/** The request's form. Its fields can come after its file, so they are known only once `blocks` has ended. */
class Form {
  readonly #fields = new Map<string, unknown>();
  readonly #hash: Hash | undefined;
  #filename: string | undefined;
  bytes = 0;

  constructor(
    private readonly request: FastifyRequest,
    private readonly maxBytes: number,
  ) {
    if (Number(request.headers["content-length"]) > maxBytes + FORM_BYTES) throw tooLarge(maxBytes);
    if (senderOf(request).idempotencyKey !== undefined) this.#hash = createHash("sha256");
  }

  /** The file's content. It throws for a bad form, even after the last block, so that nothing is stored. */
  async *blocks(): AsyncGenerator<Buffer> {
    try {
      for await (const part of this.request.parts()) {
        if (part.type === "field") {
          if (part.fieldname === "purpose") checkPurpose(part.value);
          this.#fields.set(part.fieldname, part.value);
        } else if (part.fieldname === "file") {
          this.#filename = (part.filename ?? "").slice(0, MOST_NAME_CHARACTERS);
          yield* this.#measure(part.file);
        } else break;
      }
    } catch (error) {
      if (error instanceof PlateauError) throw error;
      const message = `The upload must be multipart/form-data with one file: ${messageOf(error)}.`;
      throw badRequest("invalid_form", message);
    }
    this.#checkFields();
  }

  /** The form's part of the file's record. */
  describe() {
    const { keptMs, ...names } = this.#checkFields();
    const idempotency = idempotencyOf(senderOf(this.request), [names, keptMs, this.#hash?.digest("hex")]);
    const createdAt = Date.now();
    return { ...names, bytes: this.bytes, createdAt, eraseAt: keptMs && createdAt + keptMs, idempotency };
  }

  async *#measure(blocks: AsyncIterable<Buffer>): AsyncGenerator<Buffer> {
    for await (const block of blocks) {
      this.bytes += block.length;
      if (this.bytes > this.maxBytes) throw tooLarge(this.maxBytes);
      this.#hash?.update(block);
      yield block;
    }
  }

  #checkFields() {
    const filename = this.#filename;
    if (filename === undefined)
      throw badRequest("missing_field", 'The form needs a file, in a part named "file".', "file");
    const purpose = checkPurpose(this.#fields.get("purpose"));
    const seconds = this.#fields.get("expires_after[seconds]");
    if (seconds === undefined) return { filename, purpose };
    if (Number(seconds) >= 1) return { filename, purpose, keptMs: keptMsOf(Number(seconds)) };
    throw badRequest("invalid_value", "expires_after needs at least 1 second.", "expires_after");
  }
}

async function storeForm(
  { store, files }: ApiContext,
  owner: string,
  form: Form,
): Promise<Created<FileRecord>> {
  const id = newId("file");
  async function* countedBlocks(): AsyncGenerator<Buffer> {
    let counted = 0;
    for await (const block of form.blocks()) {
      yield block;
      if (form.bytes < counted + COUNTED_STEP_BYTES) continue;
      counted = form.bytes;
      await files.reserve(id, owner, counted);
    }
    await files.reserve(id, owner, form.bytes);
  }
  let created: Created<FileRecord> | undefined;
  try {
    await files.reserve(id, owner, 0);
    await store.write(contentKey(id), countedBlocks());
    created = await files.create({ id, owner, revision: 0, ...form.describe() });
    return created;
  } finally {
    if (created?.item.id !== id) await files.abandon(id);
  }
}

export async function receiveUpload(
  context: ApiContext,
  request: FastifyRequest,
  maxBytes: number,
): Promise<Created<FileRecord>> {
  const { files } = context;
  const form = new Form(request, maxBytes);
  const key = idempotencyOf(senderOf(request), null);
  if (!(await files.readByKey(key))) return storeForm(context, request.owner, form);
  // A repeat is only compared with the earlier upload, so it needs no room in the store.
  for await (const _ of form.blocks());
  const earlier = await files.readByKey(key);
  if (earlier) return files.repeat(earlier, form.describe().idempotency);
  const message = "The file that this Idempotency-Key named was erased during the upload. Send it again.";
  throw new PlateauError(503, "file_erased", message);
}
