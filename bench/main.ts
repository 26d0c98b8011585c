// npm run bench: our binary against a peer, in throwaway nodes. bench/README.md explains the method.
import { execFileSync } from "node:child_process";
import { existsSync, mkdirSync, mkdtempSync, rmSync, statSync, writeFileSync } from "node:fs";
import { join, resolve } from "node:path";
import { Command, InvalidArgumentError } from "commander";
import { chart } from "./chart.ts";
import { type Contender, installOurs, installPeer } from "./contender.ts";
import { rewriteDocs } from "./docs.ts";
import type { Report, Row } from "./results.ts";
import { bitmap } from "./scenarios/bitmap.ts";
import { burst } from "./scenarios/burst.ts";
import { crowd } from "./scenarios/crowd.ts";
import { doctor } from "./scenarios/doctor.ts";
import { leases } from "./scenarios/leases.ts";
import { dualStack, masquerade, pidNamespace, stock } from "./scenarios/lifecycle.ts";
import { connections, newMapping } from "./scenarios/mappings.ts";
import { traffic } from "./scenarios/traffic.ts";
import {
  limitedPod,
  masqueradedPod,
  nomadAllocation,
  podsBesideServices,
  podsOnLegacy,
  plainPod,
  podWithManyPorts,
  podWithPort,
} from "./scenarios/whole-pod.ts";
import { type Scenario, Session } from "./session.ts";
import { describeMachine, objections } from "./setting.ts";
import { tables } from "./tables.ts";
import { TARGET_SCENARIOS } from "./targets.ts";
import { CHECKOUT, RELEASE_BINARY, UPSTREAM_PLUGINS } from "../scripts/lib/paths.ts";
import { ensureTools, newerPluginDir } from "../scripts/tools/index.ts";

/** The two that leave the kernel and the disk the most to clear up come last. */
const SCENARIOS: Record<string, Scenario> = {
  pod: plainPod,
  port: podWithPort,
  nomad: nomadAllocation,
  masqpod: masqueradedPod,
  legacy: podsOnLegacy,
  services: podsBesideServices,
  limits: limitedPod,
  ports: podWithManyPorts,
  mapping: newMapping,
  stock,
  dual: dualStack,
  masq: masquerade,
  pidns: pidNamespace,
  burst,
  connections,
  traffic,
  bitmap,
  doctor,
  leases,
  crowd,
};
const NAMES = Object.keys(SCENARIOS);
const HOME = join(CHECKOUT, ".cache/bench");

interface Options {
  readonly only?: readonly string[];
  readonly quick?: boolean;
  readonly binary?: string;
  readonly peer?: string | false;
  readonly newerPeer?: string | false;
  readonly earlier?: string;
  readonly out?: string;
  readonly docs?: boolean;
}

function scenarioList(text: string): string[] {
  const names = text.split(",").flatMap((name) => (name === "targets" ? TARGET_SCENARIOS : name));
  if (names.every((name) => NAMES.includes(name))) return names;
  throw new InvalidArgumentError(`The scenarios are ${NAMES.join(", ")}.`);
}

/** npm runs scripts in the checkout, wherever the user stands. */
const userPath = (path: string): string => resolve(process.env["INIT_CWD"] ?? "", path);

/** One line that rewrites itself on a terminal; elsewhere, a line every few seconds. */
function progressPrinter(): (scenario: string, step: string) => void {
  let last = { scenario: "", time: 0 };
  return (scenario, step) => {
    const time = performance.now();
    const line = `[${Math.round(time / 1000)} s] ${scenario}: ${step}`;
    if (process.stderr.isTTY) process.stderr.write(`\r\x1b[K${line}`);
    else if (scenario !== last.scenario || time > last.time + 5000) {
      console.error(line);
      last = { scenario, time };
    }
  };
}

function reasonOf(error: unknown): string {
  return error instanceof Error ? error.message : String(error);
}

/** A run is long, so one scenario's failure does not throw the others' figures away. */
function reportFailure(scenario: string, error: unknown): Row[] {
  console.error(`\nbench: ${scenario} failed, and its rows are left out: ${reasonOf(error)}`);
  process.exitCode = 1;
  return [];
}

/** Debian's unstable suite keeps moving, and its plugins may one day not run here. Then the run goes on without them. */
function installNewerPeer(workspace: string, plugins: string | undefined): Contender | undefined {
  if (plugins !== undefined) return installPeer(workspace, "newer", plugins);
  try {
    ensureTools("newer-plugins");
    execFileSync(join(newerPluginDir, "bridge"), { env: { CNI_COMMAND: "VERSION" }, stdio: "pipe" });
    return installPeer(workspace, "newer", newerPluginDir);
  } catch (error) {
    console.error(`warning: there is no newer peer: ${reasonOf(error)}`);
    return undefined;
  }
}

async function measure(options: Options, workspace: string): Promise<Report> {
  const { only = NAMES, quick = false, binary = RELEASE_BINARY, peer: plugins = UPSTREAM_PLUGINS } = options;
  if (!existsSync(binary)) throw new Error(`${binary} is missing: "npm run build" makes dist/flannel`);
  const ours = installOurs(workspace, "ours", binary);
  const earlier = options.earlier === undefined ? undefined : installOurs(workspace, "earlier", options.earlier);
  const peer = plugins === false ? undefined : installPeer(workspace, "peer", plugins);
  const newer =
    peer === undefined || options.newerPeer === false ? undefined : installNewerPeer(workspace, options.newerPeer);
  const { size } = statSync(binary);
  const args = process.argv.slice(2);
  const setting = {
    Command: `\`${["npm run bench", ...(args.length > 0 ? ["--", ...args] : [])].join(" ")}\``,
    Ours: `${ours.version}, ${size.toLocaleString("en-US")} bytes`,
    Peer: peer?.version ?? "none",
    ...(newer && { "Newer peer": newer.version }),
    ...(earlier && { "Earlier build": earlier.version }),
    ...describeMachine(workspace),
  };

  const print = progressPrinter();
  const findings: Row[][] = [];
  let current = "";
  const contenders = [ours, peer, newer, earlier].filter((contender) => contender !== undefined);
  const session = new Session(workspace, contenders, quick, (step) => print(current, step));
  try {
    for (const [name, scenario] of Object.entries(SCENARIOS).filter(([name]) => only.includes(name))) {
      current = `${name} (${findings.length + 1}/${only.length})`;
      session.progress("setting up");
      findings.push(await scenario(session).catch((error: unknown) => reportFailure(name, error)));
      session.closeNodes();
    }
  } finally {
    session.closeNodes();
    if (process.stderr.isTTY) process.stderr.write("\r\x1b[K");
  }
  return { setting, size, rows: findings.flat() };
}

async function main(options: Options): Promise<void> {
  ensureTools("bench");
  const { out = HOME } = options;
  for (const directory of [HOME, out]) mkdirSync(directory, { recursive: true });
  const doubts = objections(HOME);
  for (const doubt of doubts) console.error(`warning: ${doubt}, so the figures are not those of a node`);
  if (options.docs && (doubts.length > 0 || options.quick || options.only || options.peer === false)) {
    throw new Error("--docs takes a full run with a peer, on a disk, in the initial PID namespace");
  }

  const workspace = mkdtempSync(join(HOME, "run-"));
  process.once("exit", () => rmSync(workspace, { recursive: true, force: true, maxRetries: 3 }));
  for (const signal of ["SIGINT", "SIGTERM"]) process.once(signal, () => process.exit(1));
  const report = await measure(options, workspace);

  console.log(tables(report));
  writeFileSync(join(out, "results.json"), JSON.stringify(report, null, 2) + "\n");
  writeFileSync(join(out, "chart.svg"), chart(report));
  console.error(`\nresults.json and chart.svg are in ${out}`);
  if (options.docs) rewriteDocs(report);
}

const options = new Command("npm run bench --")
  .option("--only <scenario,…>", `run some of: ${NAMES.join(", ")}; or "targets", those that have one`, scenarioList)
  .option("--quick", "fewer pods, leases and repetitions: enough to see that it works")
  .option("--binary <path>", "the build to measure (default: dist/flannel)", userPath)
  .option("--peer <dir>", "upstream's plugins, with flannel if it is there (default: Debian's)", userPath)
  .option("--no-peer", "measure ours alone")
  .option(
    "--newer-peer <dir>",
    "a second peer for the whole-pod rows with a target (default: Debian unstable's)",
    userPath,
  )
  .option("--no-newer-peer", "do without it")
  .option("--earlier <path>", "another build of ours, for the whole-pod rows", userPath)
  .option("--out <dir>", "where results.json and chart.svg go (default: .cache/bench)", userPath)
  .option("--docs", "rewrite the figures in README.md, docs/performance.md and bench/README.md, and the chart")
  .parse()
  .opts<Options>();

try {
  await main(options);
} catch (error) {
  console.error(`bench: ${reasonOf(error)}`);
  process.exit(1);
}
