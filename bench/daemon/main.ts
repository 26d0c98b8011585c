// npm run bench:daemon: our flanneld beside upstream's, on throwaway nodes. bench/README.md explains the method.
import { spawnSync } from "node:child_process";
import { copyFileSync, mkdirSync, mkdtempSync, rmSync } from "node:fs";
import { join, resolve } from "node:path";
import { Command, Option } from "commander";
import { CHECKOUT } from "../../scripts/lib/paths.ts";
import { ensureTools } from "../../scripts/tools/index.ts";
import { startSwitch } from "../../testbed/switch.ts";
import { replaceFigures } from "../docs.ts";
import { iptablesEnvironment } from "../iptables.ts";
import { figure } from "../results.ts";
import { describeMachine } from "../setting.ts";
import { factList, table } from "../tables.ts";
import { Cluster } from "./cluster.ts";
import { atRest, crowd, type DaemonRow, fileSize, firstPacket, heartbeats, programs, type Run } from "./scenarios.ts";
import { podTraffic } from "./traffic.ts";

const SCENARIOS = { firstPacket, atRest, programs, heartbeats, podTraffic, crowd, fileSize };
const HOME = join(CHECKOUT, ".cache/bench");

interface Options {
  readonly binary?: string;
  readonly peer?: string;
  readonly quick?: boolean;
  readonly docs?: boolean;
  readonly only?: string;
}

/** npm runs scripts in the checkout, wherever the user stands. */
const userPath = (path: string): string => resolve(process.env["INIT_CWD"] ?? "", path);

function versionOf(binary: string): string {
  const { stdout, stderr } = spawnSync(binary, ["--version"], { env: {}, encoding: "utf8" });
  return `${stdout}${stderr}`.split("\n")[0] ?? "";
}

function cells({ work, unit, values }: DaemonRow): string[] {
  const [ours = 0, peer] = values;
  const shown = values.map((value) => (unit === "" ? `${Math.round(value)}` : `${figure(value)} ${unit}`));
  if (peer === undefined) return [work, ...shown];
  return [work, ...shown, ours === 0 || peer === 0 ? "" : `${figure(peer / ours)}×`];
}

async function measure(run: Run, only: string | undefined): Promise<DaemonRow[]> {
  const rows: DaemonRow[] = [];
  for (const [name, scenario] of Object.entries(SCENARIOS)) {
    if (only !== undefined && name !== only) continue;
    console.error(`[${Math.round(performance.now() / 1000)} s] ${name}`);
    rows.push(...(await scenario(run)));
  }
  return rows;
}

async function main({
  binary = join(CHECKOUT, "dist/flanneld"),
  peer,
  quick = false,
  docs,
  only,
}: Options): Promise<void> {
  if (docs && (quick || peer === undefined || only !== undefined))
    throw new Error("--docs takes a full run with a peer");
  ensureTools("bench-daemon");
  mkdirSync(HOME, { recursive: true });
  const workspace = mkdtempSync(join(HOME, "run-"));
  process.once("exit", () => rmSync(workspace, { recursive: true, force: true, maxRetries: 3 }));
  for (const signal of ["SIGINT", "SIGTERM"]) process.once(signal, () => process.exit(1));

  // The daemons run from copies, since a node hides /opt, and a rebuild must not change them.
  const binaries = (peer === undefined ? [binary] : [binary, peer]).map((path, side) => {
    const copy = join(workspace, `flanneld-${side}`);
    copyFileSync(path, copy);
    return copy;
  });
  const facts = {
    Ours: versionOf(binary),
    Upstream: peer === undefined ? "none" : versionOf(peer),
    ...describeMachine(workspace),
  };

  using lan = await startSwitch();
  const cluster = new Cluster(lan, iptablesEnvironment(workspace, "nft"));
  await cluster.start();
  const rows = await measure({ cluster, binaries, workspace, isQuick: quick }, only);
  const head = ["Measure", "flannelette", ...(peer === undefined ? [] : ["Upstream", "Gain"])];
  const figures = `${table(head, rows.map(cells))}\n\n${factList(Object.entries(facts))}`;
  console.log(figures);
  if (!docs) return;
  for (const file of ["docs/performance.md", "bench/README.md"]) replaceFigures(file, figures, "daemon figures");
}

const options = new Command("npm run bench:daemon --")
  .option("--binary <path>", "the build to measure (default: dist/flanneld)", userPath)
  .addOption(
    new Option("--peer <path>", "upstream's flanneld").env("FLANNELETTE_UPSTREAM_FLANNELD").argParser(userPath),
  )
  .addOption(new Option("--only <scenario>", "measure one scenario").choices(Object.keys(SCENARIOS)))
  .option("--quick", "200 Nodes, and one short sample of each row: enough to see that it works")
  .option("--docs", "rewrite the daemon's figures in docs/performance.md and bench/README.md")
  .parse()
  .opts<Options>();

try {
  await main(options);
} catch (error) {
  console.error(`bench: ${error instanceof Error ? error.message : String(error)}`);
  process.exit(1);
}
