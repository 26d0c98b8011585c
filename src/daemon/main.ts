// flanneld from its command line to its loop. Whatever is wrong with its options ends it here, before anything changes.
import { EventLoop } from "../sys/event-loop.ts";
import { writeStderr } from "../sys/process.ts";
import { handleSignals } from "../sys/signals.ts";
import { VERSION } from "../version.ts";
import { Daemon } from "./daemon.ts";
import { type HealthSource, serveHealth } from "./health.ts";
import { logError, logInfo, setVerbosity } from "./log.ts";
import { type Options, parseFlags, readOptions, usage } from "./options.ts";
import { openStore } from "./stores/open-store.ts";
import { matchesPattern } from "./uplink/pattern.ts";

function run(options: Options): void {
  for (const pattern of options.uplink.patterns) matchesPattern(pattern, ""); // throws for a wrong one
  const loop = new EventLoop();
  // Nothing is undone, so that packets keep flowing and the next daemon adopts what is there.
  handleSignals(loop, () => {
    logInfo("stopping, and leaving the network as it is");
    process.exit(0);
  });
  const store = openStore(loop, options);
  const daemon = new Daemon(loop, options, store);
  const health: HealthSource = { isReady: () => daemon.isReady(), metrics: () => daemon.metrics() };
  if (options.healthPort > 0) serveHealth(loop, options.healthIp, options.healthPort, health);
  logInfo(`flanneld of flannelette ${VERSION} starts, with ${store.describe()}`);
  daemon.start();
  loop.run();
}

/** Returns the exit status, unless a signal ends the daemon. */
export function runDaemon(args: readonly string[]): number {
  try {
    const flags = parseFlags(args);
    if (flags.boolean("help") || flags.boolean("h")) writeStderr(usage());
    else if (flags.boolean("version")) writeStderr(`v${VERSION} (flannelette)\n`);
    else {
      setVerbosity(flags.integer("v"));
      run(readOptions(flags));
    }
    return 0;
  } catch (error) {
    logError(error instanceof Error ? error.message : "unknown failure");
    return 1;
  }
}
