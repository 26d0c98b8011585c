// node scripts/build.ts <target>…
import { join } from "node:path";
import { buildNodeBinary } from "./build/node-binary.ts";
import { produce } from "./build/produce.ts";
import { compile, requirePluginSize } from "./build/scriptc.ts";
import { CHECKOUT } from "./lib/paths.ts";
import { ensureTools, toolsEnv } from "./tools/index.ts";

const PLUGIN = "bin/flannel.ts";
const TOOL = "bin/flannelette.ts";

const dist = (name: string): string => join(CHECKOUT, "dist", name);

const targets: Record<string, () => Promise<void>> = {
  plugin: () =>
    produce(dist("flannel"), PLUGIN, async (output) => {
      await compile({ entry: PLUGIN, output });
      requirePluginSize(output);
    }),
  tool: () => produce(dist("flannelette"), TOOL, (output) => compile({ entry: TOOL, output, dynamic: true })),
  sanitize: () =>
    produce(dist("flannel-sanitize"), PLUGIN, (output) => {
      ensureTools("sanitize");
      return compile({ entry: PLUGIN, output, sanitize: true, unoptimized: true, env: toolsEnv() });
    }),
  node: () => produce(dist("flannel-node"), PLUGIN, (output) => buildNodeBinary(PLUGIN, output)),
};

const asked = process.argv.slice(2).flatMap((name) => (name === "all" ? Object.keys(targets) : [name]));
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
