// Parts that many schemas share.
import { type TSchema, Type } from "typebox";

export const nullable = <T extends TSchema>(schema: T, description?: string) =>
  Type.Union([schema, Type.Null()], description ? { description } : {});

/** OpenAI reads null as absent. */
export const maybe = <T extends TSchema>(schema: T, description?: string) =>
  Type.Optional(nullable(schema, description));

export const IdParams = Type.Object({ id: Type.String() });

export const Seconds = Type.Integer({ description: "Seconds since the epoch." });
export const secondsOf = (milliseconds: number) => Math.floor(milliseconds / 1000);
