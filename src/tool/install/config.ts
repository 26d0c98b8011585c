// install's changes to the config directory.
import { FLANNEL, PORTMAP } from "../../cni/plugin-names.ts";
import { jsonBoolean, jsonList, jsonObject, jsonString } from "../../json/value.ts";
import { indentedJson } from "../../json/write.ts";
import { parseSubnetEnv, SUBNET_ENV_LIMIT, type SubnetEnv } from "../../plugins/flannel/subnet-env.ts";
import { messageOf } from "../../sys/errno.ts";
import { readTextIfPresent } from "../../sys/files.ts";
import { findProgram } from "../../sys/process.ts";
import { checkConfigFile } from "../checks/config-file.ts";
import { checkPluginsExist } from "../checks/plugins.ts";
import { type ConfigFile, inRuntimeOrder, parseConfigFile, readConfDir, withDelegates } from "../node/conf-dir.ts";
import type { Directories } from "../node/directories.ts";
import { subnetFileOf } from "../node/network.ts";
import { Findings } from "../report/findings.ts";
import { nameExists, placeFile, rewriteFile } from "./atomic-files.ts";
import { withStringOption } from "./config-edit.ts";
import type { Plan } from "./plan.ts";
import { STATIC_SUBNET_FILE } from "./static-subnet.ts";

const STOCK_NAME = "10-flannel.conflist";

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
    .add("name", jsonString("cbr0"))
    .add("cniVersion", jsonString("0.3.1"))
    .add("plugins", jsonList(withPortmap ? [flannel, portmap] : [flannel]));
  return Buffer.from(`${indentedJson(list)}\n`);
}

function planStockConfig(plan: Plan, directories: Directories, subnetFile: string, findings: Findings): ConfigFile {
  const path = `${directories.conf}/${STOCK_NAME}`;
  if (nameExists(path)) throw new Error(`${path} exists, but has no plugin of type flannel: correct or remove it`);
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
function warnIfDisplaced(findings: Findings, directories: Directories, earlier: ConfigFile, own: ConfigFile): void {
  const flaws = new Findings();
  checkConfigFile(flaws, earlier);
  checkPluginsExist(flaws, directories, earlier, undefined);
  if (flaws.of("problem").length > 0) return;
  findings.warning(
    "config-displaced",
    `${own.name} takes over from ${earlier.name}, which works`,
    `the runtime uses only the first config, and ${own.name} sorts before ${earlier.path}`,
    `recreate the running pods, so that they get flannel's network; or, to stay with ${earlier.name}, remove ${own.path} and install with --no-config`,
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
  const own = planStockConfig(plan, directories, subnetFile, findings);
  const planned = inRuntimeOrder([own, ...files]);
  const winner = files.at(0);
  if (winner !== undefined && planned.at(0)?.path === own.path) warnIfDisplaced(findings, directories, winner, own);
  return { files: planned, env };
}
