// Large JSON bodies reserve their bytes before they are read, and keep them until they are stored or refused. The
// others wait unread, which holds their senders back.
import type { FastifyReply, FastifyRequest } from "fastify";
import { type Limits, mostBodyBytes, requestTooLarge } from "../protocol/limits.js";
import { type apiPlan, BODY_COPIES, SMALL_BODY_BYTES } from "../protocol/process-plan.js";
import { Gate } from "../system/gate.js";
import { OwnerGates } from "../system/owner-gates.js";
import { LIGHT_BYTES, type TaskOptions } from "../system/side-thread.js";
import type { Body } from "./body-checks.js";
import { hangUpOf, onEnd } from "./callers.js";
import type { Api } from "./context.js";
import { readBody } from "./read-body.js";

/** A sender that stalls may not keep its share. */
const READ_MS = 60_000;

const together = (...shares: (Disposable | undefined)[]): Disposable => ({
  [Symbol.dispose]() {
    for (const share of shares) share?.[Symbol.dispose]();
  },
});

/** A part of the plan, for bodies of up to `largestBytes`. */
class Room {
  readonly #gate: Gate;
  readonly #quotas: OwnerGates;

  /** If `isShared` by several owners, no one owner may take the room for the last body. */
  constructor(
    budgetBytes: number,
    readonly largestBytes: number,
    isShared: boolean,
  ) {
    this.#gate = new Gate(budgetBytes);
    this.#quotas = new OwnerGates(budgetBytes - (isShared ? BODY_COPIES * largestBytes : 0));
  }

  async enter(owner: string, bodyBytes: number, signal: AbortSignal): Promise<Disposable | undefined> {
    const bytes = BODY_COPIES * bodyBytes;
    const shares = [await this.#quotas.of(owner).enter(bytes, signal), await this.#gate.enter(bytes, signal)];
    if (shares.every(Boolean)) return together(...shares);
    together(...shares)[Symbol.dispose]();
    return undefined;
  }
}

export class Bodies {
  readonly #ordinary: Room;
  /** Bodies that only their pictures make so long wait apart, and never hold up text. */
  readonly #withFiles: Room;
  readonly #shares = new WeakMap<FastifyRequest, Disposable>();
  /** For a body of unknown length that has outgrown its share. */
  readonly #growers = new WeakMap<FastifyRequest, () => Promise<boolean>>();

  constructor(
    private readonly limits: Limits,
    plan: ReturnType<typeof apiPlan>,
    isShared: boolean,
  ) {
    this.#ordinary = new Room(plan.bodies_bytes, limits.maxRequestBytes, isShared);
    this.#withFiles = new Room(plan.pictures_bytes, mostBodyBytes(limits), isShared);
  }

  addTo(app: Api): void {
    // Plain text is refused too: any web page can make a browser post that to a loopback address.
    app.removeAllContentTypeParsers();
    app.addContentTypeParser("application/json", (request: FastifyRequest) => {
      const grow = this.#growers.get(request);
      return readBody(request.raw, {
        maxBytes: this.#largestFor(request),
        tooLarge: () => requestTooLarge(this.limits, request.routeOptions.config.takesFiles),
        pause: grow && { atBytes: this.#ordinary.largestBytes, until: grow },
      });
    });
    app.addHook("preParsing", (request, reply, _payload, proceed) => {
      const { headers } = request;
      const isChunked = Boolean(headers["transfer-encoding"]);
      const bytes = isChunked ? this.#ordinary.largestBytes : Number(headers["content-length"] ?? 0);
      const isJson = /^application\/json/i.test(headers["content-type"] ?? "");
      // A body over the limit is refused unread.
      if (!isJson || bytes > this.#largestFor(request)) return proceed();
      if (isChunked)
        this.#growers.set(request, () => this.#reserve(request, reply, this.#withFiles.largestBytes));
      if (bytes <= SMALL_BODY_BYTES) return proceed();
      void this.#reserve(request, reply, bytes).then((reserved) => reserved && proceed());
    });
  }

  /** Hands the body to one of BODY_CHECKS. The request no longer has it after this. */
  check<Extra, Checked>(
    request: FastifyRequest,
    reply: FastifyReply,
    task: (body: Body<Extra>, options: TaskOptions) => Promise<Checked>,
    extra: Extra,
  ): Promise<Checked> {
    const bytes = (request.body as Uint8Array<ArrayBuffer> | undefined) ?? new Uint8Array();
    request.body = undefined;
    return task(
      { bytes, limits: this.limits, extra },
      { heavy: bytes.length > LIGHT_BYTES, signal: hangUpOf(reply), transfer: [bytes.buffer] },
    );
  }

  /** The body's share, for a route to give back once it holds nothing of the body. Otherwise the response's end does. */
  shareOf(request: FastifyRequest): Disposable | undefined {
    const share = this.#shares.get(request);
    this.#shares.delete(request);
    return share;
  }

  /** A share for a body that the route itself will load. Throws if the caller hangs up first. */
  async reserveLargest(request: FastifyRequest, reply: FastifyReply): Promise<Disposable | undefined> {
    const signal = hangUpOf(reply);
    this.shareOf(request)?.[Symbol.dispose]();
    const share = await this.#withFiles.enter(request.owner, this.#withFiles.largestBytes, signal);
    if (!share) signal.throwIfAborted();
    return share;
  }

  #largestFor({ routeOptions }: FastifyRequest): number {
    return (routeOptions.config.takesFiles ? this.#withFiles : this.#ordinary).largestBytes;
  }

  /** The new share takes the place of any that the body had. False if the sender hangs up first. */
  async #reserve(request: FastifyRequest, reply: FastifyReply, bytes: number): Promise<boolean> {
    const room = bytes > this.#ordinary.largestBytes ? this.#withFiles : this.#ordinary;
    const share = await room.enter(request.owner, bytes, hangUpOf(reply));
    if (!share) return false;
    this.shareOf(request)?.[Symbol.dispose]();
    const { raw } = request;
    const timer = setTimeout(() => raw.complete || raw.destroy(), READ_MS);
    this.#shares.set(request, together(share, { [Symbol.dispose]: () => clearTimeout(timer) }));
    onEnd(reply, () => this.shareOf(request)?.[Symbol.dispose]());
    return true;
  }
}
