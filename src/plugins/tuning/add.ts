// tuning's ADD, which puts back what it has changed if it fails, and its CHECK.
import { compareLink, noLinkSettings, settingsToRestore } from "../../attachments/tuning/link-settings.ts";
import {
  formatTuning,
  readBackup,
  removeBackup,
  removeTuningRecords,
  type SysctlValue,
  tuningIn,
  TUNINGS,
  writeBackup,
} from "../../attachments/tuning/records.ts";
import { openPodNamespace } from "../../attachments/veths/pod-namespace.ts";
import {
  activePodRecord,
  formatPodRecord,
  takePodRecords,
  writePodRecord,
} from "../../attachments/veths/pod-records.ts";
import type { Call } from "../../cni/call.ts";
import { CHECK_FAILED, CniError, INVALID_ENVIRONMENT } from "../../cni/errors.ts";
import { quoted } from "../../cni/messages.ts";
import { chainedResult } from "../../cni/result-parse.ts";
import type { Interface, Result } from "../../cni/result.ts";
import { bestEffort } from "../../cni/steps.ts";
import { NEWEST_VERSION } from "../../cni/versions.ts";
import { changesLink, type LinkSettings, parseTuningConfig, type TuningConfig } from "../../config/tuning.ts";
import { IPV6_MIN_MTU } from "../../ip/mtu.ts";
import type { Link } from "../../netlink/route/link.ts";
import { statusIfPresent } from "../../sys/files.ts";
import type { Namespace } from "../../sys/namespace.ts";
import { PodLink } from "./pod-link.ts";
import {
  currentValue,
  normalised,
  readValues,
  readWritable,
  requireAllowed,
  restoreSysctls,
  sysctlFile,
  writeSysctls,
} from "./sysctls.ts";

function requiredResult(call: Call): Result {
  const field = call.conf.root.get("prevResult");
  if (field.isPresent()) return chainedResult(call.conf);
  throw field.invalid("Required prevResult missing", "list tuning after the plugin that makes the pod's interface");
}

/**
 * Returns the MTU that the host's end of the veth should get, or 0. A bridge takes on its smallest port's MTU, and below
 * IPv6's minimum it would lose the addresses that other pods depend on.
 */
function hostMtuFor(hostEnd: Link | undefined, mtu: number): number {
  return hostEnd === undefined || (hostEnd.master !== 0 && mtu < IPV6_MIN_MTU) ? 0 : mtu;
}

/** Returns the result with the link's new MAC and MTU. Only the newest version of a result has a place for the MTU. */
function tunedResult(result: Result, ifName: string, link: LinkSettings, tunedHostEnd: string): Result {
  const interfaces = result.interfaces.map((entry): Interface => {
    const { name, sandbox, socketPath, pciID } = entry;
    const isPods =
      name === ifName &&
      (sandbox !== "" || !result.interfaces.some((other) => other.name === ifName && other.sandbox !== ""));
    const hasMtu = link.mtu !== 0 && (result.version === NEWEST_VERSION || entry.mtu !== 0);
    const mtu = hasMtu && (isPods || (sandbox === "" && name === tunedHostEnd)) ? link.mtu : entry.mtu;
    return { name, mac: isPods && link.mac !== "" ? link.mac : entry.mac, sandbox, mtu, socketPath, pciID };
  });
  return { version: result.version, interfaces, ips: result.ips, routes: result.routes, dns: result.dns };
}

/** Writes the record and the backup, and then makes the changes. */
function tune(call: Call, config: TuningConfig, namespace: Namespace, link: PodLink, before: LinkSettings): void {
  const owner = call.attachment;
  const { dataDir, sysctls } = config;
  const { hostEnd, host } = link;
  const vethIndex = hostEnd?.index ?? 0;
  const oldValues = namespace.enter(() => readWritable(sysctls));

  // The files of an earlier ADD of this very link hold its original settings. Those of an earlier link mean nothing.
  const records = takePodRecords(TUNINGS, owner);
  removeTuningRecords(records.filter((record) => record.vethIndex !== vethIndex));
  const own = records.findLast((record) => record.vethIndex === vethIndex);
  const earlier = own === undefined ? undefined : tuningIn(own);
  const saved = readBackup(earlier?.dataDir ?? dataDir, owner);
  const hostMtu = hostMtuFor(hostEnd, config.link.mtu);
  const hostMtuBefore = hostMtu === 0 ? 0 : (hostEnd?.mtu ?? 0);
  const record = (values: readonly SysctlValue[]): void => {
    const settings = formatTuning({
      dataDir,
      link: config.link,
      hostMtu: (earlier?.hostMtu ?? 0) || hostMtuBefore,
      sysctls: values,
    });
    bestEffort("record the pod's tuning", () => {
      const replaced = takePodRecords(TUNINGS, owner).filter((old) => old.close());
      writePodRecord(TUNINGS, host, owner, hostEnd, formatPodRecord(owner, vethIndex, settings));
      for (const old of replaced) old.remove();
    });
  };

  try {
    record([]);
    const backup = settingsToRestore(saved ?? noLinkSettings(), before, config.link);
    if (changesLink(backup)) writeBackup(dataDir, owner, backup);
    namespace.enter(() => writeSysctls(sysctls));
    link.change(config.link, hostMtu);
    if (sysctls.length > 0) record(namespace.enter(() => readValues(sysctls)));
  } catch (error) {
    bestEffort("put back the settings of the failed ADD", () => {
      namespace.enter(() => restoreSysctls(oldValues));
      link.change(settingsToRestore(noLinkSettings(), before, config.link), hostMtuBefore);
      if (own === undefined && saved === undefined) removeTuningRecords(takePodRecords(TUNINGS, owner));
      if (saved === undefined) removeBackup(dataDir, owner);
    });
    throw error;
  }
  if (earlier !== undefined && earlier.dataDir !== dataDir && !isSameDirectory(earlier.dataDir, dataDir))
    removeBackup(earlier.dataDir, owner);
}

function isSameDirectory(a: string, b: string): boolean {
  return statusIfPresent(a)?.inode === statusIfPresent(b)?.inode;
}

export function addTuning(call: Call): Result {
  const config = parseTuningConfig(call);
  requireAllowed(config.sysctls);
  const result = requiredResult(call);
  const { ifName } = call.attachment;
  const mtu = config.link.mtu;
  if (
    mtu !== 0 &&
    mtu < IPV6_MIN_MTU &&
    result.ips.some(({ address }) => address.address.family === 6 && !address.address.isLoopback())
  )
    throw config.mtuField.invalid(
      `invalid MTU ${mtu}`,
      `the pod would lose its IPv6 addresses: give at least ${IPV6_MIN_MTU}`,
    );
  using namespace = openPodNamespace(call.netns);
  // podman and nerdctl run the plugin for every container, mostly with nothing to set.
  if (config.sysctls.length === 0 && !changesLink(config.link)) return result;

  using link = new PodLink(namespace, ifName);
  const before = link.settings();
  if (before === undefined && changesLink(config.link))
    throw new CniError(
      INVALID_ENVIRONMENT,
      `failed to get ${quoted(ifName)}: Link not found`,
      "CNI_IFNAME: the pod has no such interface",
    );
  tune(call, config, namespace, link, before ?? noLinkSettings());
  return tunedResult(
    result,
    ifName,
    config.link,
    hostMtuFor(link.hostEnd, mtu) === 0 ? "" : (link.hostEnd?.name ?? ""),
  );
}

function checkFailure(what: string, wanted: string, found: string): CniError {
  const problem = `Error: Tuning configured ${what} is ${wanted}, current value is ${found}`;
  return new CniError(
    CHECK_FAILED,
    problem,
    "something has changed it since the ADD: set it again, or recreate the pod",
  );
}

/** Compares only what the config sets. The host's end is left out, since upstream does not change it. */
export function checkTuning(call: Call): void {
  const config = parseTuningConfig(call);
  requiredResult(call);
  const { ifName } = call.attachment;
  using namespace = openPodNamespace(call.netns);
  const record = config.sysctls.length === 0 ? undefined : activePodRecord(TUNINGS, call.attachment);
  const printed: readonly SysctlValue[] = record === undefined ? [] : tuningIn(record).sysctls;
  namespace.enter(() => {
    for (const { path, value } of config.sysctls) {
      const found =
        currentValue(path) ?? (statusIfPresent(sysctlFile(path)) === undefined ? "missing" : normalised(value));
      // The kernel has its own spelling of some values, such as 16 for 0x10 and 1-3 for 1,2,3.
      const isAsGiven =
        found === normalised(value) || printed.some((given) => given.path === path && given.value === found);
      if (!isAsGiven) throw checkFailure(`value of ${sysctlFile(path)}`, value, found);
    }
  });
  using link = new PodLink(namespace, ifName);
  const current = link.settings();
  if (current === undefined)
    throw new CniError(CHECK_FAILED, `Cannot find container link ${ifName}`, "recreate the pod");
  const difference = compareLink(link.index, current, config.link).at(0);
  if (difference !== undefined)
    throw checkFailure(`${difference.setting} of ${ifName}`, difference.wanted, difference.found);
}
