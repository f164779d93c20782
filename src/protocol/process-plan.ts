// The memory plans of the processes around the engine. The code that enforces a part takes its size from here.
import { DEFAULT_LIMITS, type Limits, mostBodyBytes } from "./limits.js";

const KIB = 2 ** 10;
const MIB = 2 ** 20;

/** Node, the code, and the garbage that V8 has yet to collect. */
const RUNTIME_BYTES = 128 * MIB;
/** The costliest schema takes about 100 MiB of it. */
export const SIDE_THREAD_BYTES = 176 * MIB;

/** The most that PDFium may allocate. */
export const PDF_HEAP_BYTES = 256 * MIB;
/** With PDFium's code, the file, and a page's pixels on their way out. */
export const PDF_THREAD_BYTES = PDF_HEAP_BYTES + 160 * MIB;

/** Stored text passes from Redis or a file to a socket in pieces of this size, one at a time. */
export const RANGE_BYTES = 32 * KIB;
/** Node buffers this much of a request whether it is read or not, so a smaller body reserves nothing. */
export const SMALL_BODY_BYTES = 64 * KIB;
/** A small body or one range, and the objects of a request. */
export const CONNECTION_BYTES = 96 * KIB;
export const DEFAULT_MAX_CONNECTIONS = 4096;

/** A body exists as it was received, on the side thread, and as it is sent to Redis. */
export const BODY_COPIES = 3;
const LARGEST_BODIES_AT_ONCE = 8;
/** So that one owner's largest leaves room for another's. */
const LARGEST_WITH_FILES_AT_ONCE = 2;

/** Conversations that are being read from the store. One more may be read from Redis. */
export const STORED_CONVERSATIONS_AT_ONCE = 3;
/** A conversation's earlier requests, its earlier answers, and the request that joins the two. */
const CONVERSATION_COPIES = 3;

export function apiPlan(limits: Limits, maxConnections: number) {
  const { maxRequestBytes } = limits;
  return {
    runtime_bytes: RUNTIME_BYTES,
    connections_bytes: maxConnections * CONNECTION_BYTES,
    bodies_bytes:
      BODY_COPIES * LARGEST_BODIES_AT_ONCE * Math.max(maxRequestBytes, DEFAULT_LIMITS.maxRequestBytes),
    /** Bodies that their pictures and PDFs make longer than those. */
    pictures_bytes: BODY_COPIES * LARGEST_WITH_FILES_AT_ONCE * mostBodyBytes(limits),
    conversations_bytes: CONVERSATION_COPIES * (STORED_CONVERSATIONS_AT_ONCE + 1) * maxRequestBytes,
    answers_bytes: 66 * MIB,
    batches_bytes: 96 * MIB,
    /** One for requests, and one for the first pass over a batch's file. */
    side_threads_bytes: 2 * SIDE_THREAD_BYTES,
  };
}

/** Files whose sizes are being read, and pictures that are being decoded. */
export const DECODING_BYTES = 256 * MIB;

export const WORKER_PLAN = {
  runtime_bytes: RUNTIME_BYTES,
  /** The jobs, rows and tokenizer calls in hand, parsed. */
  requests_bytes: 128 * MIB,
  /** Running jobs' logprobs, as the engine sent them. */
  events_bytes: 96 * MIB,
  replies_bytes: 176 * MIB,
  side_threads_bytes: SIDE_THREAD_BYTES,
};

/** The code of libvips and its decoders, and what malloc keeps for their threads. */
const LIBVIPS_BYTES = 64 * MIB;

/** Only a worker that has a model which sees loads libvips or PDFium. */
export function workerPlan(sees: boolean) {
  const readers = { pictures_bytes: LIBVIPS_BYTES + DECODING_BYTES, pdfs_bytes: PDF_THREAD_BYTES };
  return { ...WORKER_PLAN, ...(sees && readers) };
}

/** What the records of files and batches may take of Redis, on top of --max-stored. */
export const mostRecordBytes = (maxStoredBytes: number) => Math.max(8 * MIB, Math.floor(maxStoredBytes / 8));

function redisPlan(maxStoredBytes: number) {
  const records_bytes = mostRecordBytes(maxStoredBytes);
  return {
    /** The server, and the copies of the largest result on its way through a script to the append-only file. */
    runtime_bytes: 256 * MIB,
    stored_bytes: maxStoredBytes,
    records_bytes,
    /** The fork that rewrites the append-only file keeps the old copy of each page that changes meanwhile. */
    rewrite_bytes: maxStoredBytes + records_bytes,
  };
}

export function totalOf(parts: Record<string, number>): number {
  return Object.values(parts).reduce((sum, bytes) => sum + bytes, 0);
}

const withTotal = <Parts extends Record<string, number>>(parts: Parts) => ({
  ...parts,
  total_bytes: totalOf(parts),
});

export interface ServiceSizes {
  limits: Limits;
  maxConnections: number;
  maxStoredBytes: number;
}

/** All that `plateau serve` may hold on the host. */
export function servePlan(
  engineBytes: number,
  { limits, maxConnections, maxStoredBytes }: ServiceSizes,
  sees = false,
) {
  const worker = withTotal(workerPlan(sees));
  const api = withTotal(apiPlan(limits, maxConnections));
  const redis = withTotal(redisPlan(maxStoredBytes));
  const serve_bytes = engineBytes + worker.total_bytes + api.total_bytes + redis.total_bytes;
  return { worker, api, redis, serve_bytes };
}
export type ServePlan = ReturnType<typeof servePlan>;
