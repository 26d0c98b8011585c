// firewall's DEL and GC. Neither checks the config, and DEL needs no prevResult.
import { healAdmissions, tryHealing } from "../../attachments/admission/admit.ts";
import { AdmissionHost } from "../../attachments/admission/host.ts";
import { admissionIn, ADMISSIONS } from "../../attachments/admission/records.ts";
import { removeRemains } from "../../attachments/admission/stale.ts";
import { removeAdmissions, Withdrawal, withdrawOrWarn } from "../../attachments/admission/withdraw.ts";
import { Sockets } from "../../attachments/host-ports/sockets.ts";
import { findChainedVeth } from "../../attachments/veths/chained-veth.ts";
import { PeerReader } from "../../attachments/veths/peer-addresses.ts";
import { type PodRecord, takePodRecords } from "../../attachments/veths/pod-records.ts";
import type { Call } from "../../cni/call.ts";
import { CniError } from "../../cni/errors.ts";
import { previousResult } from "../../cni/result-parse.ts";
import { emptyResult, type Result } from "../../cni/result.ts";
import { runAll } from "../../cni/steps.ts";
import { validAttachments } from "../../cni/valid-attachments.ts";
import { backendOf, DEFAULT_ZONE } from "../../config/firewall.ts";
import { linkByIndex } from "../../netlink/route/link.ts";
import { allOwnersExcept } from "../../rules/owner-filter.ts";
import { SystemError } from "../../sys/errno.ts";
import { addressesIn, bridgeIn } from "./container.ts";

function resultIfUsable(call: Call): Result {
  try {
    return previousResult(call.conf) ?? emptyResult(call.conf.version);
  } catch (error) {
    if (error instanceof CniError) return emptyResult(call.conf.version);
    throw error;
  }
}

function recordedWithdrawal(host: AdmissionHost, records: readonly PodRecord[]): Withdrawal {
  const withdrawal = new Withdrawal(records);
  withdrawal.leaving = records.map((record) => record.vethIndex);
  withdrawal.isAttached = records.every((record) => record.vethIndex > 0 && !record.isPodGone(host.routes));
  return withdrawal;
}

/** Plans the DEL of a container without a record, such as upstream's. prevResult or else the pod tells its addresses. */
function unrecordedWithdrawal(host: AdmissionHost, call: Call): Withdrawal {
  const root = call.conf.root;
  const result = resultIfUsable(call);
  const withdrawal = new Withdrawal([]);
  withdrawal.addresses = addressesIn(result);
  withdrawal.zone = backendOf(call.conf) === "iptables" ? "" : root.peek("firewalldZone").stringOr(DEFAULT_ZONE);
  let bridge = bridgeIn(result);
  try {
    const veth = findChainedVeth(host.routes, call, result.interfaces);
    if (veth !== undefined) {
      withdrawal.leaving = [veth.index];
      if (result.ips.length === 0)
        withdrawal.addresses = new PeerReader(host.routes).read(veth).addresses.map((own) => own.address);
      if (bridge === "") bridge = linkByIndex(host.routes, veth.master)?.name ?? "";
    }
  } catch (error) {
    // DEL must succeed for any CNI_NETNS.
    if (!(error instanceof SystemError)) throw error;
  }
  if (root.peek("ingressPolicy").stringOr("open") !== "open") withdrawal.bridge = bridge;
  return withdrawal;
}

export function delFirewall(call: Call): string[] {
  using sockets = new Sockets();
  using host = new AdmissionHost(sockets.tables, sockets.routes());
  const records = takePodRecords(ADMISSIONS, call.attachment);
  const given = records.map((record) => admissionIn(record)).filter((admission) => admission.addresses.length > 0);
  const foundRules = records.length > 0 && withdrawOrWarn(host, recordedWithdrawal(host, records));
  if (given.length === 0) withdrawOrWarn(host, unrecordedWithdrawal(host, call));
  // Rules that were gone already show a flush. Under firewalld there are none, and only healing can tell of a reload.
  else if (!foundRules) tryHealing(host, call.attachment);
  return [];
}

/** Takes back this network's unlisted admissions, and heals those of all networks. */
export function gcFirewall(call: Call): void {
  const valid = validAttachments(call.conf);
  using sockets = new Sockets();
  using host = new AdmissionHost(sockets.tables, sockets.routes());
  runAll([
    () => {
      if (valid !== undefined)
        removeAdmissions(host.tables, host.routes, allOwnersExcept(call.conf.name, valid.list), []);
    },
    () => removeRemains(host),
    () => healAdmissions(host, call.attachment),
  ]);
}
