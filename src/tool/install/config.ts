// Plans the changes of install and uninstall to the config directory.
import { FLANNEL, PORTMAP } from "../../cni/plugin-names.ts";
import { DEFAULT_SUBNET_FILE } from "../../config/flannel.ts";
import { DEFAULT_LEASE_ROOT } from "../../config/host-local.ts";
import { parseSubnetEnv, STATIC_SUBNET_FILE, MAX_SUBNET_ENV_BYTES, type SubnetEnv } from "../../config/subnet-env.ts";
import { checkConfigFile } from "../../diagnose/checks/config-file.ts";
import { checkPluginsExist } from "../../diagnose/checks/plugins.ts";
import { parseOwn } from "../../json/parse.ts";
import { indentedJson } from "../../json/write.ts";
import { Findings } from "../../node/findings/findings.ts";
import {
  type ConfigFile,
  inRuntimeOrder,
  parseConfigFile,
  readConfDir,
  withDelegates,
} from "../../node/spec/conf-dir.ts";
import type { Directories } from "../../node/spec/directories.ts";
import { subnetFileOf } from "../../node/spec/network.ts";
import { messageOf } from "../../sys/errno.ts";
import { nameExists, readTextIfPresent } from "../../sys/files.ts";
import { findProgram } from "../../sys/process.ts";
import { placeFile, rewriteFile } from "./atomic-files.ts";
import { withStringOption } from "./config-edit.ts";
import type { Plan } from "./plan.ts";

const STOCK_NAME = "10-flannel.conflist";
const STOCK_NETWORK = "cbr0";

/** Describes the config directory as it will be once the plan is carried out. */
export interface PlannedConfigs {
  readonly files: readonly ConfigFile[];
  readonly env: SubnetEnv | undefined;
}

interface StockPlugin {
  readonly type: string;
  readonly subnetFile?: string;
  readonly delegate?: { hairpinMode: boolean; isDefaultGateway: boolean };
  readonly capabilities?: { portMappings: boolean };
}

/**
 * Returns kube-flannel's config, at the version that every runtime and upstream release accepts. Its bytes must not
 * change between releases, because uninstall recognises the file by them.
 */
function stockConfig(subnetFile: string, withPortmap: boolean): Buffer {
  const delegate = { hairpinMode: true, isDefaultGateway: true };
  const plugins: StockPlugin[] = [{ type: FLANNEL, subnetFile: subnetFile === "" ? undefined : subnetFile, delegate }];
  if (withPortmap) plugins.push({ type: PORTMAP, capabilities: { portMappings: true } });
  const compact = JSON.stringify({ name: STOCK_NETWORK, cniVersion: "0.3.1", plugins });
  return Buffer.from(`${indentedJson(parseOwn(Buffer.from(compact)))}\n`);
}

function planStockConfig(plan: Plan, directories: Directories, subnetFile: string): ConfigFile {
  const path = `${directories.conf}/${STOCK_NAME}`;
  // A list that names a missing plugin would fail every pod. If the name is free, this install adds our portmap.
  const hasPortmap =
    findProgram(PORTMAP, directories.bins) !== undefined || !nameExists(`${directories.bin}/${PORTMAP}`);
  if (!hasPortmap) {
    plan.findings.warning(
      "no-portmap",
      "the new config leaves portmap out, so pods get no host ports",
      `${directories.bin}/${PORTMAP} is not a file, or a link to one`,
      `if you need them, install with --plugins portmap, and add {"type": "portmap", "capabilities": {"portMappings": true}} to the plugins in ${path}`,
    );
  }
  const bytes = stockConfig(subnetFile, hasPortmap);
  plan.add("write", path, "there was no flannel config", () => placeFile(path, bytes, 0o644));
  return parseConfigFile(path, bytes);
}

/** Whether the runtime could start pods with this config. */
function isUsable(directories: Directories, file: ConfigFile): boolean {
  const flaws = new Findings();
  checkConfigFile(flaws, file);
  checkPluginsExist(flaws, directories, file, undefined);
  return flaws.of("problem").length === 0;
}

/** Returns the configs that the runtime would ignore once the stock config is there. */
function configsBehindStock(files: readonly ConfigFile[]): ConfigFile[] {
  return files.filter((file) => Buffer.compare(Buffer.from(file.name), Buffer.from(STOCK_NAME)) > 0);
}

/**
 * Returns why the stock config must not be written beside these configs, or "". The stock config could displace a
 * network that works, or be unable to start containers.
 */
function objectionToStock(directories: Directories, files: readonly ConfigFile[]): string {
  const displaced = configsBehindStock(files).find((file) => isUsable(directories, file));
  if (displaced !== undefined) return `${STOCK_NAME} would sort before ${displaced.path}, which works`;
  const first = files.at(0);
  if (first === undefined || nameExists(DEFAULT_SUBNET_FILE)) return "";
  return `the node has ${first.path}, and no ${DEFAULT_SUBNET_FILE}, without which flannel starts no container`;
}

function withSubnetFile(file: ConfigFile, subnetFile: string): Buffer {
  try {
    const entry = file.entryOfType(FLANNEL);
    if (entry === undefined) throw new Error(file.failure || "it has no plugin of type flannel");
    if (subnetFileOf(entry) === subnetFile) return file.bytes;
    return withStringOption(file.bytes, file.document, entry.value, "subnetFile", subnetFile);
  } catch (error) {
    throw new Error(`cannot set subnetFile in ${file.path}: ${messageOf(error)}`);
  }
}

function planEdit(plan: Plan, list: ConfigFile, subnetFile: string): void {
  const file = list.fileWith(FLANNEL);
  const bytes = withSubnetFile(file, subnetFile);
  if (bytes.equals(file.bytes)) return;
  plan.add("edit", file.path, `subnetFile: ${subnetFile}`, () => rewriteFile(file.path, bytes));
}

/** Plans install's changes. The static subnet.env, `envText`, is written before the config that names it. */
export function planConfigs(plan: Plan, directories: Directories, envText: string | undefined): PlannedConfigs {
  const files = readConfDir(directories.conf);
  const subnetFile = envText === undefined ? "" : `${directories.conf}/${STATIC_SUBNET_FILE}`;
  if (envText !== undefined && readTextIfPresent(subnetFile, MAX_SUBNET_ENV_BYTES) !== envText) {
    const bytes = Buffer.from(envText);
    plan.add("write", subnetFile, "this node's subnet", () => placeFile(subnetFile, bytes, 0o644));
  }
  const env = envText === undefined ? undefined : parseSubnetEnv(subnetFile, envText);
  // A top-level config is preferred to a delegate in Multus's config, because Multus copies the former into the latter.
  const existing = [...files, ...withDelegates(files)].find((file) => file.isFlannel());
  if (existing !== undefined) {
    if (env !== undefined) planEdit(plan, existing, subnetFile);
    return { files, env };
  }
  const path = `${directories.conf}/${STOCK_NAME}`;
  if (nameExists(path)) throw new Error(`${path} exists, but has no plugin of type flannel: correct or remove it`);
  // With --subnet, the operator has asked for flannel's network, and that network needs no flanneld.
  const objection = env !== undefined ? "" : objectionToStock(directories, files);
  if (objection !== "") {
    const summary = "no flannel config was written, so the node keeps its network";
    const fix = `to switch the node to flannel, move the other configs out of ${directories.conf} and install again; without flanneld, install with --subnet`;
    plan.findings.warning("config-not-written", summary, objection, fix);
    return { files, env };
  }
  const own = planStockConfig(plan, directories, subnetFile);
  const planned = inRuntimeOrder([own, ...files]);
  const first = files.at(0);
  if (first !== undefined && planned.at(0)?.path === own.path && isUsable(directories, first)) {
    plan.findings.warning(
      "config-displaced",
      `${own.name} takes over from ${first.name}, which works`,
      `the runtime uses only the first config, and ${own.name} sorts before ${first.path}`,
      `recreate the running pods, so that they get flannel's network; or, to stay with ${first.name}, remove ${own.path} and install with --no-config`,
    );
  }
  return { files: planned, env };
}

/** Whether flannel has never started a pod with the stock config, and cannot now. */
function hasNeverWorked(subnetFile: string): boolean {
  return !nameExists(subnetFile || DEFAULT_SUBNET_FILE) && !nameExists(`${DEFAULT_LEASE_ROOT}/${STOCK_NETWORK}`);
}

/**
 * Plans to remove the config that install wrote, if it is unchanged and no container could start with it. Returns the
 * paths that go. `keepsFlannel` is whether a flannel plugin stays.
 */
export function planStockRemoval(plan: Plan, directories: Directories, keepsFlannel: boolean): string[] {
  const files = readConfDir(directories.conf);
  const own = files.find((file) => file.name === STOCK_NAME);
  if (own === undefined) return [];
  const subnetFile = ["", `${directories.conf}/${STATIC_SUBNET_FILE}`].find(
    (path) => own.bytes.equals(stockConfig(path, true)) || own.bytes.equals(stockConfig(path, false)),
  );
  if (subnetFile === undefined) return [];
  if (keepsFlannel && !(configsBehindStock(files).length > 0 && hasNeverWorked(subnetFile))) return [];
  const paths = [own.path, subnetFile].filter((path) => path !== "" && nameExists(path));
  for (const path of paths) plan.remove(path, "install wrote it, and no container could start with it");
  return paths;
}
