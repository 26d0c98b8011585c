// firewall's ADD, which checks everything before its first change, and its CHECK, which changes nothing.
import { admit } from "../../attachments/admission/admit.ts";
import { lacksBridgeFiltering } from "../../attachments/admission/bridge-filtering.ts";
import { AdmissionHost } from "../../attachments/admission/host.ts";
import { AdmissionInspector } from "../../attachments/admission/inspect.ts";
import { type Admission, admissionIn, ADMISSIONS, formatAdmission } from "../../attachments/admission/records.ts";
import { Withdrawal, withdrawOrWarn } from "../../attachments/admission/withdraw.ts";
import { Sockets } from "../../attachments/host-ports/sockets.ts";
import { findChainedVeth } from "../../attachments/veths/chained-veth.ts";
import {
  activePodRecord,
  formatPodRecord,
  takePodRecords,
  writePodRecord,
} from "../../attachments/veths/pod-records.ts";
import type { Attachment } from "../../cni/attachment.ts";
import type { Call } from "../../cni/call.ts";
import { CHECK_FAILED, CniError, IO_FAILURE } from "../../cni/errors.ts";
import { quoted, warn } from "../../cni/messages.ts";
import { chainedResult } from "../../cni/result-parse.ts";
import type { Result } from "../../cni/result.ts";
import { bestEffort } from "../../cni/steps.ts";
import { type FirewallConfig, parseFirewallConfig } from "../../config/firewall.ts";
import type { Address } from "../../ip/address.ts";
import type { Link } from "../../netlink/route/link.ts";
import { hasFirewalldTable } from "../../rules/admission/firewalld.ts";
import { UnsupportedRules } from "../../rules/writer/netlink-table.ts";
import type { FirewallBackend } from "../../rules/writer/rule-table.ts";
import { addressesIn, bridgeIn } from "./container.ts";

function requiredResult(call: Call, config: FirewallConfig): Result {
  const field = call.conf.root.get("prevResult");
  const remedy = "list firewall after the plugin that makes the container's interface";
  if (!field.isPresent()) throw field.invalid("missing prevResult from earlier plugin", remedy);
  const result = chainedResult(call.conf);
  if (config.policy === "open" || bridgeIn(result) !== "") return result;
  const problem = `interface needs to be set for ingress policy ${quoted(config.policy)}`;
  const advice =
    "prevResult names no usable link on the host: list firewall after bridge, at cniVersion 0.3.0 or later";
  throw call.conf.root.get("ingressPolicy").invalid(problem, advice);
}

/** Works out the admission that the config asks for on this host. */
function admissionFor(host: AdmissionHost, config: FirewallConfig, result: Result): Admission {
  const { backend, adminChain, policy } = config;
  const usesFirewalld = backend === "firewalld" || (backend === "automatic" && host.firewalld.state() === "running");
  const table = host.tables.backendFor(backend === "iptables" ? "iptables" : "automatic");
  return {
    addresses: addressesIn(result),
    table,
    zone: usesFirewalld ? config.zone : "",
    adminChain,
    bridge: bridgeIn(result),
    policy,
  };
}

function varied(admission: Admission, table: FirewallBackend, addresses: readonly Address[]): Admission {
  const { zone, adminChain, bridge, policy } = admission;
  return { addresses, table, zone, adminChain, bridge, policy };
}

/** Takes back what the owner's records, and `failed` if it is given, stand for. */
function withdrawOwn(
  host: AdmissionHost,
  owner: Attachment,
  veth: Link | undefined,
  failed: Admission | undefined,
): void {
  const withdrawal = new Withdrawal(takePodRecords(ADMISSIONS, owner));
  if (veth !== undefined) withdrawal.leaving = [veth.index];
  if (failed !== undefined) {
    withdrawal.addresses = failed.addresses;
    withdrawal.zone = failed.zone;
  }
  withdrawOrWarn(host, withdrawal);
}

/** Records the admission and gives it. A failure leaves nothing behind, unless an earlier ADD gave the very same. */
function recordAndAdmit(host: AdmissionHost, owner: Attachment, veth: Link | undefined, admission: Admission): void {
  const text = formatPodRecord(owner, veth?.index ?? 0, formatAdmission(admission));
  const earlier = takePodRecords(ADMISSIONS, owner);
  if (earlier.length === 1 && earlier.every((record) => record.holds(text))) return admit(host, owner, admission);
  if (earlier.length > 0) withdrawOwn(host, owner, veth, undefined);
  bestEffort("record the container, so it will not be admitted again after a reload of the firewall", () => {
    writePodRecord(ADMISSIONS, host.routes, owner, veth, text);
  });
  try {
    admit(host, owner, admission);
  } catch (error) {
    bestEffort("take back the rules of the failed ADD", () => {
      // The failure may have left a dump unfinished, and its socket then refuses another.
      using fresh = new Sockets();
      using freshHost = new AdmissionHost(fresh.tables, fresh.routes());
      withdrawOwn(freshHost, owner, veth, admission);
    });
    throw error;
  }
}

export function addFirewall(call: Call): Result {
  const config = parseFirewallConfig(call.conf);
  const result = requiredResult(call, config);
  if (result.ips.length === 0) return result;
  using sockets = new Sockets();
  using host = new AdmissionHost(sockets.tables, sockets.routes());
  const admission = admissionFor(host, config, result);
  if (config.policy === "isolated" && lacksBridgeFiltering(host.routes, admission.bridge)) {
    const problem = `cannot isolate the containers of ${admission.bridge} from each other`;
    throw new CniError(
      IO_FAILURE,
      problem,
      'ingressPolicy: "isolated" needs br_netfilter: run `modprobe br_netfilter`',
    );
  }
  if (admission.zone === "" && hasFirewalldTable(sockets.nft))
    warn('firewalld also filters this host, and no rule of iptables overrules it: set "backend" to "firewalld"');
  const veth = findChainedVeth(host.routes, call, result.interfaces);
  try {
    recordAndAdmit(host, call.attachment, veth, admission);
  } catch (error) {
    // A kernel without iptables' modules for nftables can have no iptables rule to overrule either.
    const mayFallBack = admission.table === "iptables-nft" && config.backend !== "iptables";
    if (!(error instanceof UnsupportedRules && mayFallBack)) throw error;
    recordAndAdmit(host, call.attachment, veth, varied(admission, "nftables", admission.addresses));
  }
  return result;
}

/** Checks by the container's record, since the config may have changed. Upstream's containers have none. */
export function checkFirewall(call: Call): void {
  const config = parseFirewallConfig(call.conf);
  const result = requiredResult(call, config);
  if (result.ips.length === 0) return;
  using sockets = new Sockets();
  using host = new AdmissionHost(sockets.tables, sockets.routes());
  const record = activePodRecord(ADMISSIONS, call.attachment);
  const recorded = record === undefined || record.isPodGone(host.routes) ? undefined : admissionIn(record);
  const given = recorded !== undefined && recorded.addresses.length > 0 ? recorded : admissionFor(host, config, result);
  const inspector = new AdmissionInspector(host);
  // CNI-PUBLISHED is not checked: upstream's containers lack it, and Nomad ends a container whose CHECK fails.
  const lossIn = (table: FirewallBackend): string => {
    const admission = varied(given, table, addressesIn(result));
    return inspector.lostAccepts(admission) || inspector.lostIsolation(admission);
  };
  const loss = lossIn(given.table);
  // Upstream writes with the iptables on its PATH, which need not be the one that we would choose.
  if (loss === "" || (record === undefined && host.filterTables(4).some((table) => lossIn(table.backend) === "")))
    return;
  throw new CniError(
    CHECK_FAILED,
    loss,
    record === undefined ? "recreate the container" : "`flannelette repair` restores it",
  );
}
