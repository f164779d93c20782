// A hub on loopback, with the two routes that a download uses, and faults on request.
import { createHash } from "node:crypto";
import { once } from "node:events";
import { createServer } from "node:http";
import { BACKOFF } from "../../dist/model/hub/client.js";
import { fileBytes } from "../support/models-checkpoints.js";

// A fault here passes by its count of requests, and never with time, so the client need not pause between attempts.
BACKOFF.minTimeout = 1;

const PAGE_FILES = 3;
const COMMIT = "c".repeat(40);

function entry(path, bytes) {
  const oid = createHash("sha1").update(`blob ${bytes.length}\0`).update(bytes).digest("hex");
  const lfs = { oid: createHash("sha256").update(bytes).digest("hex"), size: bytes.length };
  return { type: "file", path, size: bytes.length, oid, ...(/\.(gguf|safetensors)$/.test(path) && { lfs }) };
}

export async function listen(handle) {
  const server = createServer(handle).listen(0, "127.0.0.1");
  await once(server, "listening");
  const close = () => new Promise((done) => server.close(done).closeAllConnections());
  return { url: `http://127.0.0.1:${server.address().port}`, close };
}

/**
 * `revisions` maps "owner/repo@revision" to files by path. `hub.send(response, bytes)` writes each file's
 * body, and a test may replace it. `hub.requests` has the path and the headers of every request. Each of
 * `hub.refusals`, a status and headers, answers one request first.
 */
export async function startHub(revisions) {
  const hub = {
    requests: [],
    refusals: [],
    honoursRange: true,
    send: (response, bytes) => response.end(bytes),
  };

  function list(response, files, url) {
    const from = Number(url.searchParams.get("cursor"));
    const entries = Object.entries(files).map(([path, content]) => entry(path, fileBytes(content)));
    url.searchParams.set("cursor", from + PAGE_FILES);
    if (from + PAGE_FILES < entries.length) response.setHeader("link", `<${url}>; rel="next"`);
    response.end(JSON.stringify(entries.slice(from, from + PAGE_FILES)));
  }

  function serve(response, bytes, range) {
    if (!hub.honoursRange || !range) return hub.send(response, bytes);
    const [first, last = bytes.length - 1] = range.match(/\d+/g).map(Number);
    response.statusCode = 206;
    response.setHeader("content-range", `bytes ${first}-${last}/${bytes.length}`);
    hub.send(response, bytes.subarray(first, last + 1));
  }

  /** Hugging Face's own client asks for a file's commit and checksum first. */
  function describe(response, path, bytes) {
    const { oid, lfs } = entry(path, bytes);
    const headers = { "x-repo-commit": COMMIT, etag: `"${lfs?.oid ?? oid}"`, "content-length": bytes.length };
    response.writeHead(200, headers).end();
  }

  const server = await listen(({ url: target, method, headers }, response) => {
    const url = new URL(target, hub.url);
    const [, repository, route, revision, path] =
      /^(?:\/api\/models)?\/(.+?\/.+?)\/(tree|resolve)\/([^/]+)\/?(.*)$/
        .exec(url.pathname)
        .map(decodeURIComponent);
    hub.requests.push({ path, headers });
    const files = revisions[`${repository}@${revision === COMMIT ? "main" : revision}`];
    if (hub.refusals.length > 0) response.writeHead(...hub.refusals.shift()).end();
    else if (!files || (hub.token && headers.authorization !== `Bearer ${hub.token}`))
      response.writeHead(401).end();
    else if (route === "tree") list(response, files, url);
    else if (method === "HEAD") describe(response, path, fileBytes(files[path]));
    else serve(response, fileBytes(files[path]), headers.range);
  });
  hub.downloads = () => hub.requests.filter(({ path }) => path !== "");
  return Object.assign(hub, server);
}
