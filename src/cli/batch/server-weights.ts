// Keeps two models' answers out of one output. A server can serve other weights under the same name at any time, but
// each reply has the fingerprint of those that made it.
import { type RowResult, replyOf } from "../../batch/row.js";
import { operationOfReply, type Reply, taskOf } from "../../operations/registry.js";
import type { ModelInfo } from "../../protocol/fleet.js";

/** The models that have answered. Release 1's replies have no fingerprint. */
interface Answerers {
  names: Set<string>;
  fingerprints: Set<string>;
}

function includes({ names, fingerprints }: Answerers, name: string, fingerprint?: string): boolean {
  return fingerprint && fingerprints.size > 0 ? fingerprints.has(fingerprint) : names.has(name);
}

export class ServerWeights {
  /** What the server last listed. */
  served: ModelInfo[] = [];
  /** By what the rows asked for: the `model` of a RequestKey. */
  readonly #answerers = new Map<string, Answerers>();

  /** `named` is the model that the command line names. */
  constructor(private readonly named: string | undefined) {}

  /** Whether the result may join those that were added. */
  admits(result: RowResult): boolean {
    const reply = replyOf(result);
    const earlier = reply && this.#answerers.get(this.#askedFor(result, reply));
    return !earlier || includes(earlier, reply.model, reply.system_fingerprint);
  }

  add(result: RowResult): void {
    const reply = replyOf(result);
    if (!reply) return;
    const asked = this.#askedFor(result, reply);
    const answerers = this.#answerers.get(asked) ?? { names: new Set(), fingerprints: new Set() };
    answerers.names.add(reply.model);
    if (reply.system_fingerprint) answerers.fingerprints.add(reply.system_fingerprint);
    this.#answerers.set(asked, answerers);
  }

  /** Whether the workers that are up would answer with other weights than those that were added. */
  get haveChanged(): boolean {
    return [...this.#answerers].some(([asked, earlier]) =>
      this.#modelsFor(asked).some(({ id, parent, system_fingerprints: live }) =>
        live.some((each) => !includes(earlier, id, each) && !includes(earlier, parent ?? id, each)),
      ),
    );
  }

  /** The name to send a row under. It keeps a run on its model when the fleet gains another of the same kind. */
  nameFor(asked: string): string | undefined {
    const [model, ...others] = this.#modelsFor(asked);
    if (!model || others.length > 0) return undefined;
    if (model.system_fingerprints.length < 2) return model.id;
    const weights = model.system_fingerprints.join(", ");
    throw new Error(
      `Workers serve different weights as "${model.id}" (${weights}). Stop those of all but one.`,
    );
  }

  /** The results of releases 1 and 2 do not record what their rows asked for. */
  #askedFor({ stamp }: RowResult, reply: Reply): string {
    return stamp?.model ?? this.named ?? taskOf(operationOfReply(reply)?.url);
  }

  /** The named model. Or, of the live ones for the task: those that have answered before, or else all but the adapters. */
  #modelsFor(asked: string): ModelInfo[] {
    const named = this.served.filter(({ id }) => id === asked);
    if (named.length > 0) return named;
    const live = this.served.filter((model) => model.task === asked && model.system_fingerprints.length > 0);
    const known = live.filter(({ id }) => this.#answerers.get(asked)?.names.has(id));
    return known.length > 0 ? known : live.filter(({ parent }) => parent === null);
  }
}
