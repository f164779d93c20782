// Reads server-sent events, as far as Plateau uses the format: one line of data for each.

export interface ReceivedEvent {
  id?: string;
  event?: string;
  data: string;
}

export async function* readServerEvents(body: AsyncIterable<Uint8Array>): AsyncGenerator<ReceivedEvent> {
  const decoder = new TextDecoder();
  let fields: Partial<ReceivedEvent> = {};
  let unfinished = "";
  for await (const bytes of body) {
    const lines = decoder.decode(bytes, { stream: true }).split("\n");
    lines[0] = unfinished + lines[0];
    unfinished = lines.pop() ?? "";
    for (const line of lines) {
      const [, name, value] = /^(id|event|data): ?(.*?)\r?$/s.exec(line) ?? [];
      if (name) fields[name as keyof ReceivedEvent] = value;
      if (line !== "" && line !== "\r") continue;
      if (fields.data !== undefined) yield fields as ReceivedEvent;
      fields = {};
    }
  }
}
