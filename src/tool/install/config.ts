// What install changes in the config directory, and what uninstall takes back.
import { FLANNEL, PORTMAP } from "../../cni/plugin-names.ts";
import { DEFAULT_SUBNET_FILE } from "../../config/flannel.ts";
import { DEFAULT_LEASE_ROOT } from "../../config/host-local.ts";
import { parseSubnetEnv, STATIC_SUBNET_FILE, SUBNET_ENV_LIMIT, type SubnetEnv } from "../../config/subnet-env.ts";
import { checkConfigFile } from "../../diagnose/checks/config-file.ts";
import { checkPluginsExist } from "../../diagnose/checks/plugins.ts";
import { jsonBoolean, jsonList, jsonObject, jsonString } from "../../json/value.ts";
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

/** The directory as it will be once the plan is carried out. */
export interface PlannedConfigs {
  readonly files: readonly ConfigFile[];
  readonly env: SubnetEnv | undefined;
}

/** kube-flannel's, at the version that every runtime and upstream release accepts. */
function stockConfig(subnetFile: string, withPortmap: boolean): Buffer {
  const flannel = jsonObject().add("type", jsonString(FLANNEL));
  if (subnetFile !== "") flannel.add("subnetFile", jsonString(subnetFile));
  flannel.add(
    "delegate",
    jsonObject().add("hairpinMode", jsonBoolean(true)).add("isDefaultGateway", jsonBoolean(true)),
  );
  const portmap = jsonObject()
    .add("type", jsonString(PORTMAP))
    .add("capabilities", jsonObject().add("portMappings", jsonBoolean(true)));
  const list = jsonObject()
    .add("name", jsonString(STOCK_NETWORK))
    .add("cniVersion", jsonString("0.3.1"))
    .add("plugins", jsonList(withPortmap ? [flannel, portmap] : [flannel]));
  return Buffer.from(`${indentedJson(list)}\n`);
}

function planStockConfig(plan: Plan, directories: Directories, subnetFile: string, findings: Findings): ConfigFile {
  const path = `${directories.conf}/${STOCK_NAME}`;
  // A list that names a missing plugin would fail every pod. Where the name is free, this install adds ours.
  const hasPortmap =
    findProgram(PORTMAP, directories.bins) !== undefined || !nameExists(`${directories.bin}/${PORTMAP}`);
  if (!hasPortmap) {
    findings.warning(
      "no-portmap",
      "the new config leaves portmap out, so pods get no host ports",
      `${directories.bin}/${PORTMAP} is not a file, or a link to one`,
      `if you need them, install with --plugins portmap, and add {"type": "portmap", "capabilities": {"portMappings": true}} to the plugins in ${path}`,
    );
  }
  const bytes = stockConfig(subnetFile, hasPortmap);
  plan.add("write", path, "there was no flannel config", () => {
    placeFile(path, bytes, 0o644);
  });
  return parseConfigFile(path, bytes);
}

/** Nothing is lost with a config that the runtime could not have used. */
function works(directories: Directories, file: ConfigFile): boolean {
  const flaws = new Findings();
  checkConfigFile(flaws, file);
  checkPluginsExist(flaws, directories, file, undefined);
  return flaws.of("problem").length === 0;
}

/** Returns the configs that the runtime would pass over for the stock one. */
function configsBehindStock(files: readonly ConfigFile[]): ConfigFile[] {
  return files.filter((file) => Buffer.compare(Buffer.from(file.name), Buffer.from(STOCK_NAME)) > 0);
}

function warnOfDisplaced(findings: Findings, earlier: ConfigFile, own: ConfigFile): void {
  findings.warning(
    "config-displaced",
    `${own.name} takes over from ${earlier.name}, which works`,
    `the runtime uses only the first config, and ${own.name} sorts before ${earlier.path}`,
    `recreate the running pods, so that they get flannel's network; or, to stay with ${earlier.name}, remove ${own.path} and install with --no-config`,
  );
}

/**
 * Says why the stock config must not be written unasked beside these others, or returns "". It could take the node's
 * containers from a network that works, or give them one that cannot start.
 */
function objectionToStock(directories: Directories, files: readonly ConfigFile[]): string {
  const displaced = configsBehindStock(files).find((file) => works(directories, file));
  if (displaced !== undefined) return `${STOCK_NAME} would sort before ${displaced.path}, which works`;
  const first = files.at(0);
  if (first === undefined || nameExists(DEFAULT_SUBNET_FILE)) return "";
  return `the node has ${first.path}, and no ${DEFAULT_SUBNET_FILE}, without which flannel starts no container`;
}

function warnOfNoConfig(findings: Findings, directories: Directories, objection: string): void {
  const fix = `to switch the node to flannel, move the other configs out of ${directories.conf} and install again; without flanneld, install with --subnet`;
  findings.warning(
    "config-not-written",
    "no flannel config was written, so the node keeps its network",
    objection,
    fix,
  );
}

function pointedAt(file: ConfigFile, subnetFile: string): Buffer {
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
  const bytes = pointedAt(file, subnetFile);
  if (bytes.equals(file.bytes)) return;
  plan.add("edit", file.path, `subnetFile: ${subnetFile}`, () => {
    rewriteFile(file.path, bytes);
  });
}

/** `envText` is the static subnet.env, if one is asked for. It is written before the config that names it. */
export function planConfigs(
  plan: Plan,
  directories: Directories,
  envText: string | undefined,
  findings: Findings,
): PlannedConfigs {
  const files = readConfDir(directories.conf);
  const subnetFile = envText === undefined ? "" : `${directories.conf}/${STATIC_SUBNET_FILE}`;
  if (envText !== undefined && readTextIfPresent(subnetFile, SUBNET_ENV_LIMIT) !== envText) {
    const bytes = Buffer.from(envText);
    plan.add("write", subnetFile, "this node's subnet", () => {
      placeFile(subnetFile, bytes, 0o644);
    });
  }
  const env = envText === undefined ? undefined : parseSubnetEnv(subnetFile, envText);
  // Multus copies a file of the directory into its own, so that one is edited if it exists.
  const existing = [...files, ...withDelegates(files)].find((file) => file.isFlannel());
  if (existing !== undefined) {
    if (env !== undefined) planEdit(plan, existing, subnetFile);
    return { files, env };
  }
  const path = `${directories.conf}/${STOCK_NAME}`;
  if (nameExists(path)) throw new Error(`${path} exists, but has no plugin of type flannel: correct or remove it`);
  // --subnet asks for flannel's network, and gives it all that it needs.
  const objection = env !== undefined ? "" : objectionToStock(directories, files);
  if (objection !== "") {
    warnOfNoConfig(findings, directories, objection);
    return { files, env };
  }
  const own = planStockConfig(plan, directories, subnetFile, findings);
  const planned = inRuntimeOrder([own, ...files]);
  const winner = files.at(0);
  if (winner !== undefined && planned.at(0)?.path === own.path && works(directories, winner))
    warnOfDisplaced(findings, winner, own);
  return { files: planned, env };
}

/** Whether flannel has never started a pod with the stock config, and cannot now. */
function hasNeverWorked(subnetFile: string): boolean {
  return !nameExists(subnetFile || DEFAULT_SUBNET_FILE) && !nameExists(`${DEFAULT_LEASE_ROOT}/${STOCK_NETWORK}`);
}

/**
 * For uninstall: plans the removal of the config that install wrote, if nobody has changed it and no container could
 * start with it. `keepsFlannel` is whether a flannel plugin stays. Returns the paths that go.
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
