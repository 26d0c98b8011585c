// The two files of a tuned attachment. Upstream's backup, <dataDir>/<container>_<interface>.json, holds the settings
// that the pod's link had before. Our record says what it was given, and where that backup is. These are its settings:
//
//   {"dataDir":"/run/cni/tuning","link":{"mtu":1400},"hostMtu":1500,"sysctls":{"core/somaxconn":"500"}}
//
// "hostMtu" is the MTU that the host's end of the veth had, or 0 if that was not changed. "sysctls" has each value as
// the kernel printed it after the ADD, by its path below /proc/sys/net.
import { asFileName, type Attachment } from "../../cni/attachment.ts";
import { Field } from "../../cni/config-field.ts";
import { DEFAULT_TUNING_DIRECTORY, type LinkSettings } from "../../config/tuning.ts";
import { parseDecimal } from "../../ip/digits.ts";
import { parseObjectIfWhole } from "../../json/parse.ts";
import { JSON_NULL } from "../../json/value.ts";
import type { Netlink } from "../../netlink/socket.ts";
import type { OwnerFilter } from "../../rules/owner-filter.ts";
import { EACCES, EFBIG, errnoOf } from "../../sys/errno.ts";
import { overwrite, readBytesIfPresent, removeIfPresent } from "../../sys/files.ts";
import { listPodRecords, type PodRecord, selectPodRecords } from "../veths/pod-records.ts";
import { formatLinkSettings, parseLinkSettings } from "./link-settings.ts";

/** The kind of these records. */
export const TUNINGS = "tuning";

const MAX_BACKUP_BYTES = 64 * 1024;

export interface SysctlValue {
  readonly path: string;
  readonly value: string;
}

export interface Tuning {
  readonly dataDir: string;
  readonly link: LinkSettings;
  readonly hostMtu: number;
  readonly sysctls: readonly SysctlValue[];
}

export function formatTuning({ dataDir, link, hostMtu, sysctls }: Tuning): string {
  const values = sysctls.map(({ path, value }) => `${JSON.stringify(path)}:${JSON.stringify(value)}`).join(",");
  return `{"dataDir":${JSON.stringify(dataDir)},"link":${formatLinkSettings(link)},"hostMtu":${hostMtu},"sysctls":{${values}}}`;
}

export function tuningIn({ settings }: PodRecord): Tuning {
  const sysctls: SysctlValue[] = [];
  settings.peek("sysctls").value.forEachMember((path, value) => void sysctls.push({ path, value: value.text }));
  return {
    dataDir: settings.peek("dataDir").stringOr(DEFAULT_TUNING_DIRECTORY),
    link: parseLinkSettings(settings.peek("link")),
    hostMtu: Math.max(parseDecimal(settings.peek("hostMtu").value.text), 0),
    sysctls,
  };
}

function backupPath(dataDir: string, owner: Attachment): string {
  return `${dataDir}/${asFileName(`${owner.containerId}_${owner.ifName}.json`)}`;
}

/** Returns undefined if there is no backup that this caller may read. A damaged one has no settings. */
export function readBackup(dataDir: string, owner: Attachment): LinkSettings | undefined {
  let bytes: Buffer | undefined = Buffer.alloc(0);
  try {
    bytes = readBytesIfPresent(backupPath(dataDir, owner), MAX_BACKUP_BYTES);
  } catch (error) {
    if (errnoOf(error) === EACCES) return undefined;
    if (errnoOf(error) !== EFBIG) throw error;
  }
  return bytes === undefined ? undefined : parseLinkSettings(new Field("", parseObjectIfWhole(bytes) ?? JSON_NULL));
}

/** Writes the backup. It is padded past the length of any of upstream's, so that a kill leaves no end of an older text. */
export function writeBackup(dataDir: string, owner: Attachment, settings: LinkSettings): void {
  overwrite(backupPath(dataDir, owner), `${formatLinkSettings(settings).padEnd(127)}\n`);
}

export function removeBackup(dataDir: string, owner: Attachment): void {
  if (readBackup(dataDir, owner) !== undefined) removeIfPresent(backupPath(dataDir, owner));
}

/** Removes the records with their backups, unless a new ADD has replaced them. */
export function removeTuningRecords(records: readonly PodRecord[]): void {
  for (const record of records) {
    if (!record.close()) continue;
    removeBackup(tuningIn(record).dataDir, record.owner);
    record.remove();
  }
}

export function staleTunings(routes: Netlink): PodRecord[] {
  return listPodRecords(TUNINGS).filter((record) => record.isPodGone(routes));
}

/** Removes the files of pods that are torn down. Upstream's backups are looked for in the default directory. */
export function removeTunings(routes: Netlink, filter: OwnerFilter): void {
  removeTuningRecords(selectPodRecords(TUNINGS, routes, filter));
  if (filter.isAllBut) return;
  for (const owner of filter.owners) {
    if (readBackup(DEFAULT_TUNING_DIRECTORY, owner) === undefined) continue;
    // A backup names no network, and the container's interface may be on another by now.
    const isInUse = listPodRecords(TUNINGS).some(
      (record) => record.owner.containerId === owner.containerId && record.owner.ifName === owner.ifName,
    );
    if (!isInUse) removeBackup(DEFAULT_TUNING_DIRECTORY, owner);
  }
}
