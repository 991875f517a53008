// Keeps a busy task from turning into a flood of work.

export const sleep = (ms) => new Promise((resolve) => setTimeout(resolve, ms));

/** Runs `work` at once. Calls during it, or the `rest` after it, become one more run. */
export function paced(work, rest) {
  let running = false;
  let wanted = false;
  return async () => {
    wanted = true;
    if (running) return;
    running = true;
    try {
      while (wanted) {
        wanted = false;
        await work();
        await sleep(rest);
      }
    } finally {
      running = false;
    }
  };
}
