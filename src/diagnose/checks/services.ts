// Says what became of the Services that every pod needs, and reports a Kubernetes node that has none.
import type { Family } from "../../ip/address.ts";
import { Drift } from "../../node/findings/drift.ts";
import { runtimeOf } from "../../node/spec/pods.ts";
import { distinct, someOf } from "../../node/wording.ts";
import type { Firewall } from "../firewall/firewall.ts";
import type { TracedPath } from "../paths/choose-paths.ts";
import type { NetworkView } from "../paths/network-view.ts";
import { byRestartingKubeProxy } from "../paths/service-paths.ts";
import { API_SERVICE, type ClusterServices, DNS_PORT } from "../paths/services.ts";
import type { DriftLog } from "./drift-log.ts";

/** The kubelet makes these chains again within a minute of a flush. */
const KUBELET_CHAINS: readonly string[] = ["KUBE-KUBELET-CANARY", "KUBE-IPTABLES-HINT", "KUBE-FIREWALL"];

/** Cilium, Calico and LoxiLB can serve Services in eBPF, which leaves no rule. */
const EBPF_PROXY_LINKS: readonly string[] = ["cilium_host", "bpfin.cali", "llb0"];

/** The line that a report has for Services. */
export interface ServicesLine {
  readonly status: string;
  readonly summary: string;
}

export function notChecked(why: string): ServicesLine {
  return { status: "not checked", summary: why };
}

/** Returns what shows that a kubelet runs here as part of a cluster, or "". */
function kubeletSign({ spec }: NetworkView, firewall: Firewall): string {
  const kubelet = spec.setup.process("kubelet");
  // Without a kubeconfig it runs static pods only.
  if (kubelet !== undefined) return kubelet.option("--kubeconfig") === "" ? "" : "the kubelet runs";
  const tables = spec.families().flatMap((family) => firewall.tables(family));
  const chain = KUBELET_CHAINS.find((name) => tables.some((table) => table.chain(name) !== undefined));
  return chain === undefined ? "" : `the kubelet's chain ${chain} is there`;
}

function withoutServices(
  log: DriftLog,
  view: NetworkView,
  firewall: Firewall,
  hasOthers: boolean,
): ServicesLine | undefined {
  const { spec, host } = view;
  if (hasOthers) return notChecked("kube-proxy's rules name neither the API's Service nor DNS's");
  if (!spec.pods.some((pod) => runtimeOf(pod) === "Kubernetes")) return undefined;
  const other = EBPF_PROXY_LINKS.find((name) => host.linkNamed(name) !== undefined);
  if (other !== undefined) return notChecked(`the program behind ${other} may serve them in eBPF`);
  const sign = kubeletSign(view, firewall);
  if (sign === "") return notChecked("there is no rule of kube-proxy's, and no sign of a kubelet");
  const summary = "kube-proxy's rules are gone, so pods reach neither the API server nor DNS";
  const evidence = `${sign} and pods have Kubernetes names, but iptables, nftables and IPVS hold no Service`;
  log.add(new Drift("firewall", "services-missing", summary, evidence, byRestartingKubeProxy(spec.setup)));
  return { status: "problem", summary: "none is in the kernel" };
}

/** Whether kube-proxy's iptables mode has its chain in a family's filter table, and nothing left in the nat table. */
function hasLostNatRules(firewall: Firewall, family: Family): boolean {
  const tables = firewall.tables(family).filter(({ source }) => source.backend !== "nftables");
  const isServed = tables.some((table) => table.source.name === "filter" && table.chain("KUBE-SERVICES") !== undefined);
  const hasRulesIn = (chain: string): boolean =>
    tables.some((table) => table.source.name === "nat" && (table.chain(chain)?.length ?? 0) > 0);
  return isServed && !hasRulesIn("KUBE-SERVICES") && !hasRulesIn("KUBE-POSTROUTING");
}

/**
 * Reports a family that has lost its Services while kube-proxy's other rules remain. To have none is no fault in itself,
 * since most Services have one family.
 */
function lostFamilyDrift({ spec }: NetworkView, firewall: Firewall, services: ClusterServices): Drift | undefined {
  const { needed } = services;
  // Every cluster has the API's Service. Under IPVS it has no name, and we may have missed it.
  const lacksApi = needed.length > 0 && !needed.some((service) => service.name === API_SERVICE || service.isVirtual);
  for (const family of spec.families()) {
    const own = needed.filter((service) => service.address.family === family);
    if (!services.hasAny || own.some((service) => service.hasEndpoints)) continue;
    const isFlushed = hasLostNatRules(firewall, family);
    if (!isFlushed && !(lacksApi && own.length === 0)) continue;
    const summary = `kube-proxy's IPv${family} rules are gone, so pods reach no Service in that family`;
    const evidence = isFlushed
      ? `the IPv${family} filter table has kube-proxy's chain KUBE-SERVICES, but the nat table has none of its rules`
      : `only the other family has Services, and ${API_SERVICE} is not among them`;
    return new Drift("firewall", "services-missing", summary, evidence, byRestartingKubeProxy(spec.setup));
  }
  return undefined;
}

/** Returns no line for a node that has nothing of Kubernetes. */
export function checkServices(
  log: DriftLog,
  view: NetworkView,
  firewall: Firewall,
  services: ClusterServices,
  traced: readonly TracedPath[],
): ServicesLine | undefined {
  const lost = lostFamilyDrift(view, firewall, services);
  if (lost !== undefined) {
    log.add(lost);
    return { status: "problem", summary: "those of one family are not in the kernel" };
  }
  if (services.needed.length === 0) return withoutServices(log, view, firewall, services.hasAny);
  const outcomes = traced.filter(({ path }) => path.kind === "service").map(({ outcome }) => outcome);
  const names = someOf(distinct(services.needed.map((service) => service.name)));
  const hasDns = services.needed.some((service) => service.port === DNS_PORT);
  const isVirtual = services.needed.some((service) => service.isVirtual);
  const summary = `${names} traced${isVirtual ? "; behind IPVS, without the firewall" : ""}${hasDns ? "" : "; none is DNS's"}`;
  const isProblem = view.spec.pods.length > 0 && outcomes.some(({ drift }) => drift !== undefined && !drift.isWarning);
  if (isProblem) return { status: "problem", summary };
  if (outcomes.some(({ drift }) => drift !== undefined)) return { status: "warning", summary };
  if (outcomes.length > 0 && outcomes.every(({ verdict }) => verdict !== "unknown")) return { status: "ok", summary };
  return notChecked(`some paths of ${names} could not be followed`);
}
