// tuning's DEL and GC. Neither checks the config or CNI_ARGS. Sysctls are not restored: they end with the namespace.
import { noLinkSettings } from "../../attachments/tuning/link-settings.ts";
import {
  readBackup,
  removeBackup,
  removeTuningRecords,
  removeTunings,
  staleTunings,
  tuningIn,
  TUNINGS,
} from "../../attachments/tuning/records.ts";
import { type PodRecord, takePodRecords } from "../../attachments/veths/pod-records.ts";
import type { Call } from "../../cni/call.ts";
import { bestEffort } from "../../cni/steps.ts";
import { validAttachments } from "../../cni/valid-attachments.ts";
import { type LinkSettings, tuningDirectoryOf } from "../../config/tuning.ts";
import { NETLINK_ROUTE, openNetlink } from "../../netlink/socket.ts";
import { allOwnersExcept } from "../../rules/owner-filter.ts";
import { openNamespaceIfPresent } from "../../sys/namespace.ts";
import { PodLink } from "./pod-link.ts";

/** Gives the link its old settings. That matters for a device which outlives the pod. */
function restoreLink(call: Call, record: PodRecord | undefined, saved: LinkSettings): void {
  const opened = openNamespaceIfPresent(call.netns);
  if (opened === undefined) return;
  using namespace = opened;
  using link = new PodLink(namespace, call.attachment.ifName);
  // A path such as /proc/<pid>/ns/net may lead to another pod by now.
  if (record !== undefined && record.vethIndex !== (link.hostEnd?.index ?? 0)) return;
  link.change(saved, record === undefined ? 0 : tuningIn(record).hostMtu);
}

export function delTuning(call: Call): string[] {
  const owner = call.attachment;
  const records = takePodRecords(TUNINGS, owner);
  const record = records.at(-1);
  const dataDir = record === undefined ? tuningDirectoryOf(call.conf) : tuningIn(record).dataDir;
  const saved = readBackup(dataDir, owner);
  if (saved === undefined && record === undefined) return [];
  bestEffort(`restore the settings of ${owner.ifName}`, () => restoreLink(call, record, saved ?? noLinkSettings()));
  if (record === undefined) removeBackup(dataDir, owner);
  removeTuningRecords(records);
  return [];
}

/** Removes the files of this network's unlisted pods, and of all pods that are proven gone. */
export function gcTuning(call: Call): void {
  const valid = validAttachments(call.conf);
  using routes = openNetlink(NETLINK_ROUTE);
  if (valid !== undefined) removeTunings(routes, allOwnersExcept(call.conf.name, valid.list));
  removeTuningRecords(staleTunings(routes));
}
