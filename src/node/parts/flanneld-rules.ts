// The part of the node that is flanneld's masquerade and forward rules, for the whole pod network.
import { FAMILIES, type Family } from "../../ip/address.ts";
import type { Prefix } from "../../ip/prefix.ts";
import { prefixIn } from "../../overlay/network.ts";
import {
  type ChainContent,
  type ChainKind,
  FORWARD_CHAIN,
  forwardContent,
  MASQUERADE_CHAIN,
  masqueradeContent,
} from "../../rules/flanneld/chains.ts";
import { hasNativeTable, removeNativeTable, StoredFlanneldChain } from "../../rules/flanneld/stored-chain.ts";
import { canRead, chooseVariant, mayMissLegacy } from "../../rules/flanneld/variant.ts";
import type { HostTables } from "../../rules/writer/host-tables.ts";
import type { FirewallBackend } from "../../rules/writer/rule-table.ts";
import { Drift, type Drifts, type Mend, type MendKind, MendStep, restoring } from "../findings/drift.ts";
import type { FindingId } from "../findings/ids.ts";
import { byAdvice } from "../findings/remedies.ts";

export interface FlanneldRulesSpec {
  /** The pod network of each enabled family. */
  readonly networks: readonly Prefix[];
  /** This node's subnets. While one is not known, no rule is compared. */
  readonly subnets: readonly Prefix[];
  /** net-conf.json's EnableNFTables. */
  readonly usesNftables: boolean;
  readonly masquerades: boolean;
  readonly masqueradesFullyRandom: boolean;
  /** The destinations that see pods' own addresses. */
  readonly unmasqueraded: readonly Prefix[];
  readonly addsForwardRules: boolean;
}

/** What one of the two chains is for, in the words of a drift. */
interface Feature {
  readonly chain: ChainKind;
  readonly id: FindingId;
  readonly kind: MendKind;
}

const MASQUERADE: Feature = { chain: MASQUERADE_CHAIN, id: "no-masquerade", kind: "masquerade" };
const FORWARDING: Feature = { chain: FORWARD_CHAIN, id: "forward-drop", kind: "forwarding" };

/** One chain in one family. It has no content if its feature or its family is switched off. */
interface WantedChain {
  readonly feature: Feature;
  readonly family: Family;
  readonly content: ChainContent | undefined;
}

function wantedChains(spec: FlanneldRulesSpec, family: Family): WantedChain[] {
  const network = prefixIn(spec.networks, family)?.network();
  const subnet = prefixIn(spec.subnets, family)?.network();
  let masquerade: ChainContent | undefined;
  let forward: ChainContent | undefined;
  if (network !== undefined && subnet !== undefined) {
    if (spec.masquerades)
      masquerade = masqueradeContent(
        network,
        subnet,
        spec.unmasqueraded,
        spec.masqueradesFullyRandom,
        spec.usesNftables,
      );
    if (spec.addsForwardRules) forward = forwardContent(network, spec.usesNftables);
  }
  return [
    { feature: MASQUERADE, family, content: masquerade },
    { feature: FORWARDING, family, content: forward },
  ];
}

function unwantedDrift({ id, kind }: Feature, thing: string, step: MendStep): Drift {
  const mend: Mend = { action: "remove", kind, thing, state: "no longer wanted", step };
  const summary = "flanneld's rules from other settings remain";
  return new Drift("firewall", id, summary, `the ${thing} is no longer wanted`, undefined)
    .because("unwanted")
    .about(thing)
    .mendedBy(mend);
}

/** Compares one family's rules. Those in other backends go only once every wanted chain is written, so no packet meets neither. */
class FamilyComparison {
  readonly #tables: HostTables;
  readonly #backend: FirewallBackend;
  readonly #drifts: Drifts;
  readonly #writes: MendStep[] = [];

  constructor(tables: HostTables, backend: FirewallBackend, drifts: Drifts) {
    this.#tables = tables;
    this.#backend = backend;
    this.#drifts = drifts;
  }

  #afterWrites(change: () => void): MendStep {
    return new MendStep(() => {
      if (this.#writes.some((write) => write.apply() !== undefined))
        throw new Error("flanneld's earlier rules stay until the new ones can be written");
      change();
    });
  }

  compareWanted({ feature, family, content }: WantedChain): void {
    if (content === undefined) return;
    const chain = new StoredFlanneldChain(this.#tables, this.#backend, family, feature.chain);
    const state = chain.difference(content);
    if (state === "") return;
    const thing = chain.describe();
    const step = new MendStep(() => chain.write(content));
    this.#writes.push(step);
    const summary = "flanneld's rules are missing or changed";
    const drift = new Drift("firewall", feature.id, summary, `the ${thing}: ${state}`, undefined);
    this.#drifts.add(drift.about(thing).mendedBy(restoring(feature.kind, thing, state, step)));
  }

  compareUnwanted({ feature, family, content }: WantedChain, backend: FirewallBackend): void {
    // An accept in nftables cannot overrule a drop in iptables, so the forward chain there may be all that lets pods through.
    const isStillNeeded = this.#backend === "nftables" && feature.id === FORWARDING.id;
    if (content !== undefined && (backend === this.#backend || isStillNeeded)) return;
    if (!canRead(this.#tables, backend, family, feature.chain.iptablesTable)) return;
    const chain = new StoredFlanneldChain(this.#tables, backend, family, feature.chain);
    if (!chain.isInUse()) return;
    const step = this.#afterWrites(() => chain.remove());
    this.#drifts.add(unwantedDrift(feature, chain.describe(), step));
  }

  compareNativeTable(family: Family): void {
    const { nft } = this.#tables;
    if (!hasNativeTable(nft, family)) return;
    const step = this.#afterWrites(() => removeNativeTable(nft, family));
    this.#drifts.add(unwantedDrift(MASQUERADE, `IPv${family} table of flanneld in nftables`, step));
  }
}

function unreadLegacyDrift(): Drift {
  const summary = "the host has tables of iptables-legacy, which may drop what flanneld's rules in iptables-nft accept";
  const remedy = byAdvice("if the host uses iptables-legacy, put iptables-legacy-save and -restore on flanneld's PATH");
  return new Drift("firewall", "forward-drop", summary, "no program is here to read them", remedy).asWarning();
}

/** The drifts' steps use `tables`, so keep it open until they have been taken. */
export function compareFlanneldRules(spec: FlanneldRulesSpec, tables: HostTables, drifts: Drifts): void {
  if (spec.subnets.length < spec.networks.length) return;
  const backend: FirewallBackend = spec.usesNftables ? "nftables" : chooseVariant(tables);
  if (backend === "iptables-nft" && spec.addsForwardRules && mayMissLegacy(tables)) drifts.add(unreadLegacyDrift());
  const driftsBefore = drifts.list.length;
  for (const family of FAMILIES) {
    const comparison = new FamilyComparison(tables, backend, drifts);
    const chains = wantedChains(spec, family);
    for (const chain of chains) comparison.compareWanted(chain);
    for (const chain of chains) comparison.compareUnwanted(chain, "iptables-nft");
    // Upstream's nftables mode keeps both tables even when they are empty, so in that mode only chains go.
    if (backend !== "nftables") comparison.compareNativeTable(family);
    else for (const chain of chains) comparison.compareUnwanted(chain, "nftables");
    // Reading iptables-legacy takes a program. Rules are left there by a change of backend, which shows as a drift.
    if (backend !== "iptables-legacy" && drifts.list.length === driftsBefore) continue;
    for (const chain of chains) comparison.compareUnwanted(chain, "iptables-legacy");
  }
}
