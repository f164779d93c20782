// The applications' own queues that workers have served. They stay registered as models do, so that the API can read
// their backlog while no worker is up.
import type { Redis } from "ioredis";
import { messageOf } from "../protocol/errors.js";
import type { ApplicationQueueDepth } from "../telemetry/fleet.js";
import { NO_DEPTH, readDepth } from "./depth.js";
import type { QueueAddress } from "./keys.js";
import { key } from "./keys.js";
import { defineScript } from "./script.js";

/** Says that workers of this model have served this queue. */
export interface Registration extends QueueAddress {
  model: string;
}

const REGISTRY = key("application-queues");

export const qualifiedName = ({ prefix, name }: QueueAddress) => `${prefix}:${name}`;

/** A script, as only those may write at maxmemory. */
const add = defineScript(`for _, member in ipairs(list) do redis.call("SADD", args.registry, member) end`);

const memberOf = ({ prefix, name, model }: Registration) => JSON.stringify({ prefix, name, model });

export async function registerQueues(redis: Redis, model: string, queues: QueueAddress[]): Promise<void> {
  const members = queues.map((queue) => memberOf({ ...queue, model }));
  if (members.length > 0) await add(redis, { registry: REGISTRY }, members);
}

async function readRegistrations(redis: Redis): Promise<Registration[]> {
  return (await redis.smembers(REGISTRY)).sort().map((member) => JSON.parse(member));
}

/** Gives how many registrations it removed. The queues themselves are left as they are. */
export async function forgetQueues(
  redis: Redis,
  isUnwanted: (each: Registration) => boolean,
): Promise<number> {
  const unwanted = (await readRegistrations(redis)).filter(isUnwanted);
  return unwanted.length > 0 ? redis.srem(REGISTRY, ...unwanted.map(memberOf)) : 0;
}

/** A queue that this Redis user may not read gets an `error`, so that the rest of the fleet can still be read. */
export async function readApplicationQueues(redis: Redis): Promise<ApplicationQueueDepth[]> {
  const registrations = await readRegistrations(redis);
  const queues = new Map(
    registrations.map(({ prefix, name }) => [qualifiedName({ prefix, name }), { prefix, name }]),
  );
  const read = async ([qualified, queue]: [string, QueueAddress]) => {
    const models = registrations
      .filter((each) => qualifiedName(each) === qualified)
      .map(({ model }) => model);
    try {
      return { ...queue, models, ...(await readDepth(redis, queue)), error: null };
    } catch (error) {
      return { ...queue, models, ...NO_DEPTH, error: messageOf(error) };
    }
  };
  return Promise.all([...queues].map(read));
}
