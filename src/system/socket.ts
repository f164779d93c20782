// Whether a process listens on a unix socket.
import { once } from "node:events";
import { connect } from "node:net";

export async function isListening(address: string): Promise<boolean> {
  const socket = connect(address);
  const answered = await once(socket, "connect").then(Boolean, () => false);
  socket.destroy();
  return answered;
}
