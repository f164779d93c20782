// Preloaded into a service whose clock a test owns. Each SIGUSR2 puts it forward by CLOCK_JUMP_MS.
const realNow = Date.now;
let aheadMs = 0;

Date.now = () => realNow() + aheadMs;
process.on("SIGUSR2", () => {
  aheadMs += Number(process.env.CLOCK_JUMP_MS);
});
