// Detecting which backend a host's firewall uses, and opening its tables.
import type { BackendRequest } from "../../config/firewall-options.ts";
import { FAMILIES, type Family } from "../../ip/address.ts";
import type { Nftables } from "../../netlink/nftables/connection.ts";
import { ipTable } from "../../netlink/nftables/table.ts";
import { TABLE_NAME } from "../own-table.ts";
import { LegacyTable } from "./legacy-table.ts";
import { NetlinkTable } from "./netlink-table.ts";
import { findIptablesProgram, findOnPath, hasLegacyTable, variantByName, variantByRunning } from "./programs.ts";
import type { FirewallBackend, RuleTable } from "./rule-table.ts";

/** The chains by which kubelet and kube-proxy show which variant of iptables they use. All are in the mangle table. */
export const KUBERNETES_CHAINS: readonly string[] = ["KUBE-IPTABLES-HINT", "KUBE-KUBELET-CANARY", "KUBE-PROXY-CANARY"];

/** One call's view of the host's firewall. It remembers what it has read of iptables-legacy. */
export class HostTables {
  readonly nft: Nftables;
  readonly #legacyTables: LegacyTable[] = [];
  #variant: FirewallBackend | undefined = undefined;

  constructor(nft: Nftables) {
    this.nft = nft;
  }

  legacy(family: Family, name: string): LegacyTable {
    const known = this.#legacyTables.find((table) => table.family === family && table.name === name);
    if (known !== undefined) return known;
    const table = new LegacyTable(family, name);
    this.#legacyTables.push(table);
    return table;
  }

  /** Drops what was read of iptables-legacy. */
  forget(): void {
    for (const table of this.#legacyTables) table.forget();
  }

  /** Opens one of iptables' tables. With the backend "nftables", our own table stands in for it. */
  open(backend: FirewallBackend, family: Family, name: string): RuleTable {
    if (backend === "iptables-legacy") return this.legacy(family, name);
    if (backend === "nftables") return new NetlinkTable(this.nft, backend, family, TABLE_NAME, name);
    return new NetlinkTable(this.nft, backend, family, name, "");
  }

  /** Whether iptables-legacy has this table, and the program is there to read it. */
  canReadLegacy(family: Family, name: string): boolean {
    return hasLegacyTable(family, name) && findIptablesProgram(family, "legacy", "save") !== undefined;
  }

  #hasKubernetesChains(backend: FirewallBackend): boolean {
    const mangle = this.open(backend, 4, "mangle");
    return KUBERNETES_CHAINS.some((chain) => mangle.hasChain(chain));
  }

  #hasNftChain(table: string, chains: readonly string[]): boolean {
    return FAMILIES.some((family) => chains.some((chain) => this.nft.hasChain(ipTable(family, table), chain)));
  }

  /** Detects the backend that the node's other programs use. Returns "nftables" if the host has no sign of iptables. */
  #detect(): FirewallBackend {
    const program = findOnPath("iptables");
    // Most hosts show no sign of iptables-legacy, and need no query to nftables.
    const named = program === undefined ? undefined : variantByName(program);
    if (named === "iptables-nft" && !hasLegacyTable(4, "mangle")) return "iptables-nft";
    if (this.#hasKubernetesChains("iptables-nft")) return "iptables-nft";
    const onPath = program === undefined ? undefined : (named ?? variantByRunning(program));
    if (onPath === "iptables-legacy") return onPath;
    // Kubernetes may bring an iptables of its own. This test runs a program, but only on a host with both variants.
    if (this.canReadLegacy(4, "mangle") && this.#hasKubernetesChains("iptables-legacy")) return "iptables-legacy";
    if (onPath !== undefined) return onPath;
    if (this.#hasNftChain("nat", ["POSTROUTING", "PREROUTING"])) return "iptables-nft";
    if (this.#hasNftChain("filter", ["FORWARD", "INPUT"])) return "iptables-nft";
    return this.canReadLegacy(4, "nat") || this.canReadLegacy(4, "filter") ? "iptables-legacy" : "nftables";
  }

  /** Returns the backend that new rules go to. */
  backendFor(request: BackendRequest): FirewallBackend {
    if (request === "nftables") return "nftables";
    const variant = this.#variant ?? this.#detect();
    this.#variant = variant;
    return variant === "nftables" && request === "iptables" ? "iptables-nft" : variant;
  }
}
