// The part of the node that the tuning plugin makes: the settings of pods' links, and its files. A pod may have changed
// its own link on purpose, so repair removes stale files, and changes nothing inside a pod.
import { compareLink, readLinkSettings } from "../../attachments/tuning/link-settings.ts";
import { removeTuningRecords, staleTunings, tuningIn, TUNINGS } from "../../attachments/tuning/records.ts";
import { NamespaceFinder } from "../../attachments/veths/namespace-finder.ts";
import { listPodRecords, type PodRecord } from "../../attachments/veths/pod-records.ts";
import { changesLink } from "../../config/tuning.ts";
import { linkByIndex, NO_NAMESPACE } from "../../netlink/route/link.ts";
import { type Netlink, NETLINK_ROUTE, openNetlink } from "../../netlink/socket.ts";
import { Drift, type Drifts, MendStep, removing } from "../findings/drift.ts";
import { byAdvice } from "../findings/remedies.ts";
import type { Snapshot } from "../snapshot/snapshot.ts";
import type { NetworkSpec } from "../spec/node-spec.ts";
import { describeContainer } from "../spec/pods.ts";

/** Says how the pod's link differs from its record. Returns "" if it does not, and where we cannot look. */
function describeLoss(host: Netlink, namespaces: NamespaceFinder, record: PodRecord): string {
  const wanted = tuningIn(record).link;
  const veth = changesLink(wanted) ? linkByIndex(host, record.vethIndex) : undefined;
  const opened = veth === undefined ? undefined : namespaces.routeSocketIn(veth.peerNamespace ?? NO_NAMESPACE);
  if (veth === undefined || opened === undefined) return "";
  using pod = opened;
  const current = readLinkSettings(pod, veth.peerIndex);
  if (current === undefined) return "";
  const differences = compareLink(veth.peerIndex, current, wanted);
  return differences.map((entry) => `${entry.setting} ${entry.found} instead of ${entry.wanted}`).join(", ");
}

/** Covers the pods of all networks. */
export function compareTuning(spec: NetworkSpec, snapshot: Snapshot, drifts: Drifts): void {
  if (!spec.isPrimary) return;
  const namespaces = new NamespaceFinder(snapshot.socket);
  const step = new MendStep(() => {
    using routes = openNetlink(NETLINK_ROUTE);
    removeTuningRecords(staleTunings(routes));
  });
  for (const record of listPodRecords(TUNINGS)) {
    const { containerId, ifName } = record.owner;
    const name = `${ifName} of ${describeContainer(containerId)}`;
    if (record.isPodGone(snapshot.socket)) {
      const drift = new Drift(
        "bridge",
        "stale-tuning",
        "pods that are gone still have tuning's files",
        name,
        undefined,
      );
      drifts.add(
        drift
          .asWarning()
          .about(name)
          .of(containerId)
          .mendedBy(removing("tuning", `files of ${name}`, step)),
      );
      continue;
    }
    const loss = record.isClosing ? "" : describeLoss(snapshot.socket, namespaces, record);
    if (loss === "") continue;
    const remedy = byAdvice(`unless that is intended, recreate ${describeContainer(containerId)}`);
    const drift = new Drift(
      "bridge",
      "tuning-lost",
      "a link no longer has what tuning gave it",
      `${name} has ${loss}`,
      remedy,
    );
    drifts.add(drift.asWarning().about(name).of(containerId));
  }
}
