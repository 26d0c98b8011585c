// node scripts/build.ts <target>…
import { join } from "node:path";
import { compileDaemon, DAEMON } from "./build/daemon.ts";
import { buildNodeBinary } from "./build/node-binary.ts";
import { compilePlugin, PLUGIN } from "./build/plugin.ts";
import { produce } from "./build/produce.ts";
import { compile } from "./build/scriptc.ts";
import { compileTool, TOOL } from "./build/tool.ts";
import { CHECKOUT } from "./lib/paths.ts";
import { crossCompileDaemon } from "./release/binaries.ts";
import { ensureTools, toolsEnv } from "./tools/index.ts";

const dist = (name: string): string => join(CHECKOUT, "dist", name);

const targets: Record<string, () => Promise<void>> = {
  plugin: () => produce(dist("flannel"), PLUGIN, (output) => compilePlugin(output)),
  tool: () => produce(dist("flannelette"), TOOL, (output) => compileTool(output)),
  daemon: () => produce(dist("flanneld"), DAEMON, (output) => compileDaemon(output)),
  "daemon-sanitize": () =>
    produce(dist("flanneld-sanitize"), DAEMON, (output) => {
      ensureTools("sanitize");
      return compileDaemon(output, { sanitize: true, env: toolsEnv() });
    }),
  "daemon-arm64": crossCompileDaemon,
  sanitize: () =>
    produce(dist("flannel-sanitize"), PLUGIN, (output) => {
      ensureTools("sanitize");
      return compile({ entry: PLUGIN, output, sanitize: true, unoptimized: true, env: toolsEnv() });
    }),
  node: () => produce(dist("flannel-node"), PLUGIN, (output) => buildNodeBinary(PLUGIN, output)),
};

const native = Object.keys(targets).filter((name) => !name.endsWith("-arm64"));
const asked = process.argv.slice(2).flatMap((name) => (name === "all" ? native : [name]));
const builds = asked.flatMap((name) => targets[name] ?? []);
if (builds.length === 0 || builds.length < asked.length) {
  console.error(`usage: build.ts <${[...Object.keys(targets), "all"].join("|")}>…`);
  process.exit(2);
}
for (const outcome of await Promise.allSettled(builds.map((build) => build()))) {
  if (outcome.status === "fulfilled") continue;
  console.error(outcome.reason instanceof Error ? outcome.reason.message : outcome.reason);
  process.exitCode = 1;
}
