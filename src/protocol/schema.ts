// Parts that many schemas share.
import { type Static, type TProperties, type TSchema, Type } from "typebox";

export const nullable = <T extends TSchema>(schema: T, description?: string) =>
  Type.Union([schema, Type.Null()], description ? { description } : {});

/** OpenAI reads null as absent. */
export const maybe = <T extends TSchema>(schema: T, description?: string) =>
  Type.Optional(nullable(schema, description));

const INT32_MAX = 2 ** 31 - 1;

export const number = (minimum: number, maximum: number) => Type.Number({ minimum, maximum });
export const integer = (minimum: number, maximum = INT32_MAX) => Type.Integer({ minimum, maximum });
/** `Type.Record` does not check a key that holds a line break. */
export const record = <T extends TSchema>(values: T, options = {}) =>
  Type.Unsafe<Record<string, Static<T>>>({ type: "object", additionalProperties: values, ...options });

/** One branch of a union whose objects are told apart by their `type`. */
export const tagged = <Tag extends string, Fields extends TProperties>(tag: Tag, fields: Fields) =>
  Type.Object({ type: Type.Literal(tag), ...fields });

export const JsonObject = record(Type.Unknown());

export const ErrorObject = Type.Object({
  message: Type.String(),
  type: Type.String(),
  param: nullable(Type.String()),
  code: Type.String(),
});

export const IdParams = Type.Object({ id: Type.String() });

export const Seconds = Type.Integer({ description: "Seconds since the epoch." });
export const secondsOf = (milliseconds: number) => Math.floor(milliseconds / 1000);
