// Spells an opening for ufw and firewalld. Either would undo a raw rule at its next reload.
import { byAdvice, byCommand, type Remedy } from "../../node/findings/remedies.ts";
import { shellWord } from "../../node/wording.ts";
import type { RuleRef } from "../firewall/rule-ref.ts";
import type { FirewallTable } from "../firewall/table.ts";
import { ifSet, type Opening } from "./opening.ts";
import { commandOf } from "./raw-rules.ts";

export function isUfwRule(rule: RuleRef, table: FirewallTable): boolean {
  if (rule.backend === "nftables" || rule.table !== "filter") return false;
  if (!rule.isPolicy) return rule.chain.startsWith("ufw");
  // `ufw disable` leaves its chains in place, but empty.
  return (table.chain(`${rule.family === "ip6" ? "ufw6" : "ufw"}-before-${rule.hook}`)?.length ?? 0) > 0;
}

export function byUfw(rule: RuleRef, opening: Opening): Remedy {
  const { protocol, family } = opening;
  const isUsers = rule.chain.includes("-user-");
  const isBeforeUsers = rule.chain.includes("-before-") || rule.chain.endsWith("-not-local");
  if (isBeforeUsers || (protocol === "icmp" && opening.destination === "") || opening.connection === "established")
    return byAdvice(`accept these packets in /etc/ufw/before${family === 6 ? "6" : ""}.rules, and run ufw reload`);
  const anywhere = family === 4 ? "0.0.0.0/0" : "::/0";
  const links = [...ifSet("in on", opening.incoming), ...ifSet("out on", opening.outgoing)];
  const direction: string[] = rule.hook === "output" && links.length === 0 ? ["out"] : links;
  // ufw has no name for IPIP.
  const hasPort = opening.port !== 0;
  return byCommand(
    commandOf([
      ...(rule.hook === "forward" ? ["ufw", "route"] : ["ufw"]),
      ...(isUsers ? ["prepend", "allow"] : ["allow"]),
      ...direction,
      ...["from", opening.source || anywhere, "to", opening.destination || anywhere],
      ...ifSet("port", `${opening.port}`),
      ...ifSet("proto", hasPort ? protocol : ""),
    ]),
  );
}

const ZONE_CHAIN_ENDINGS: readonly string[] = ["_pre", "_deny", "_post"];

export function isFirewalldRule(rule: RuleRef, table: FirewallTable): boolean {
  if (rule.backend === "nftables") return rule.table === "firewalld";
  const isInZone = ["IN_", "FWD"].some((start) => rule.chain.startsWith(start));
  const isLastResort = rule.chain === rule.baseChain && rule.position === table.chain(rule.chain)?.length;
  return (isInZone || isLastResort) && table.chain("INPUT_ZONES") !== undefined;
}

/** Returns the zone whose input chain holds the rule, or "" for the default zone. */
function zoneOf({ chain }: RuleRef): string {
  const start = chain.indexOf("IN_");
  if (start < 0 || chain.includes("_policy_")) return "";
  const ending = ZONE_CHAIN_ENDINGS.find((candidate) => chain.endsWith(candidate)) ?? "";
  return chain.slice(start + "IN_".length, chain.length - ending.length);
}

function richRule(opening: Opening, comesFirst: boolean): string {
  const words = [`rule family=ipv${opening.family}`];
  if (comesFirst) words.push("priority=-32768");
  if (opening.source !== "") words.push(`source address=${opening.source}`);
  if (opening.destination !== "") words.push(`destination address=${opening.destination}`);
  if (opening.port !== 0) words.push(`port port=${opening.port} protocol=${opening.protocol}`);
  else if (opening.protocol !== "") words.push(`protocol value=${opening.protocolWord()}`);
  return `--add-rich-rule=${shellWord(`${words.join(" ")} accept`)}`;
}

/** Forwarded packets need a policy. Trusting the pods' network as a zone would also open every port of the host to them. */
function byFirewalldPolicy(rule: RuleRef, opening: Opening): Remedy {
  const isOutput = rule.hook === "output";
  const name = isOutput ? "flannel-out" : "flannel";
  const policy = `firewall-cmd -q --permanent --policy=${name}`;
  const first = [
    `firewall-cmd -q --permanent --new-policy=${name} || true`,
    `${policy} --add-ingress-zone=${isOutput ? "HOST" : "ANY"}`,
    `${policy} --add-egress-zone=ANY`,
  ];
  return {
    command: `${policy} ${richRule(opening, false)}`,
    note: "firewalld may flush other programs' iptables rules when it reloads, so run doctor again",
    first: first.join("; "),
    last: "firewall-cmd -q --reload",
  };
}

export function byFirewalld(rule: RuleRef, opening: Opening): Remedy {
  const isFilter = rule.hook === "input" || rule.hook === "forward" || rule.hook === "output";
  if (!isFilter || opening.connection === "established")
    return byAdvice(
      "change that in firewalld's settings, which `firewall-cmd --list-all-zones` and /etc/firewalld/firewalld.conf show",
    );
  if (rule.hook !== "input") return byFirewalldPolicy(rule, opening);
  const zone = zoneOf(rule);
  const isDenied = rule.chain.endsWith("_pre") || rule.chain.endsWith("_deny");
  const change = `${zone === "" ? "" : `--zone=${shellWord(zone)} `}${richRule(opening, isDenied)}`;
  return byCommand(`firewall-cmd -q ${change}; firewall-cmd -q --permanent ${change}`);
}
