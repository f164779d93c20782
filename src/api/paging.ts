// Lists in OpenAI's shape, paged by `after`.
import { type TSchema, Type } from "typebox";
import { nullable } from "../protocol/schema.js";

export const PageQuery = Type.Object({
  after: Type.Optional(Type.String({ description: "The `last_id` of the page before." })),
  limit: Type.Integer({ minimum: 1, maximum: 100, default: 20 }),
});

export function Page<Item extends TSchema>(item: Item) {
  const id = nullable(Type.String());
  return Type.Object({
    object: Type.Literal("list"),
    data: Type.Array(item),
    first_id: id,
    last_id: id,
    has_more: Type.Boolean(),
  });
}

export function pageOf<Item extends { id: string }>(data: Item[], hasMore: boolean) {
  return {
    object: "list" as const,
    data,
    first_id: data[0]?.id ?? null,
    last_id: data.at(-1)?.id ?? null,
    has_more: hasMore,
  };
}
