// Peers load the GPU plug-in that Plateau settles on, since not every installed one runs on every card.
import { openWithoutWeights } from "../../dist/runner/loaded-model.js";
import { tinyModel } from "../../test/support/models.js";

/** Undefined for a device that needs none. */
export async function pluginFor(device) {
  const opened = await openWithoutWeights({ model: await tinyModel(), device });
  await opened.close();
  return opened.session.plugin;
}
