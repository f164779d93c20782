// Reads the API again and again, and draws the page from each reading. Preact changes only the nodes that differ, so
// selected text, focus and open rows outlast a redraw.
import { idsInUse } from "./disclosures.js";
import { page } from "./page.js";
// The server sends this module from the npm package.
import { render } from "./preact.js";

const POLL_MS = 2000;
/** The page then says that it is out of date, though it goes on waiting. */
const LATE_MS = 4000;
const TIMEOUT_MS = 20_000;

const STOPPED = "The server has stopped, or cannot be reached.";
const SILENT = "The server is not answering.";
const UNREADABLE = "This page cannot read the server's answer, and needs a reload.";

let lastReading;

async function read(path) {
  // Not the page's own address: fetch refuses one that holds a password.
  const url = new URL(path, location.origin + location.pathname);
  const response = await fetch(url, { signal: AbortSignal.timeout(TIMEOUT_MS) });
  return response.json();
}

/** Resolves to `{ reading }`, or to `{ fault }` with the reason why there is none. */
async function takeReading() {
  const openJobs = new URLSearchParams({ open: idsInUse("#jobs, #backlog").join() });
  try {
    const [fleet, overview] = await Promise.all([read("status/fleet"), read(`status/overview?${openJobs}`)]);
    const error = fleet.error ?? overview.error;
    if (error) return { fault: `The server cannot read its status. ${error.message}` };
    return { reading: { fleet, overview } };
  } catch (error) {
    // A proxy in front of a stopped server ends here too, since its error page is not JSON.
    return { fault: error.name === "TimeoutError" ? SILENT : STOPPED };
  }
}

function draw({ reading = lastReading, fault }) {
  document.title = fault ? "Plateau (out of date)" : "Plateau";
  render(page(reading, fault), document.body);
  lastReading = reading;
}

async function poll() {
  const lateness = setTimeout(draw, LATE_MS, { fault: SILENT });
  const outcome = await takeReading();
  clearTimeout(lateness);
  setTimeout(poll, POLL_MS);
  try {
    draw(outcome);
  } catch (error) {
    // As when the server was upgraded under an open page. The old figures must not stand under "live".
    reportError(error);
    draw({ fault: UNREADABLE });
  }
}

// A redraw can move a row between the press and the release. The click still belongs to what was pressed.
addEventListener("pointerdown", (event) => {
  event.target.closest("summary, a")?.setPointerCapture(event.pointerId);
});

draw({});
await poll();
