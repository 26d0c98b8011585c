// The rules of host ports. In iptables' nat table they are upstream's, word for word, so that either portmap can check and
// delete the other's pods. Our own table has the same chains. For TCP 8080 of the pod 10.244.1.2/24:
//
//   PREROUTING, OUTPUT     -m addrtype --dst-type LOCAL -j CNI-HOSTPORT-DNAT
//   POSTROUTING            -j CNI-HOSTPORT-MASQ
//   CNI-HOSTPORT-MASQ      -m mark --mark 0x2000/0x2000 -j MASQUERADE
//   CNI-HOSTPORT-SETMARK   -j MARK --set-xmark 0x2000/0x2000
//   CNI-HOSTPORT-DNAT      -p tcp -m multiport --dports 8080 -j CNI-DN-<hash of network and container>
//   CNI-DN-<hash>          -s 10.244.1.0/24 -p tcp --dport 8080 -j CNI-HOSTPORT-SETMARK, and the same for 127.0.0.1
//                          -p tcp --dport 8080 -j DNAT --to-destination 10.244.1.2:80
//
// Jumps are appended, so of two pods that ask for one port the older has it, and the newer gets it when the older goes.
import type { PortOptions } from "../../config/firewall-options.ts";
import { DEFAULT_MARK_BIT } from "../../config/portmap.ts";
import { Address, addressSize, type Family } from "../../ip/address.ts";
import { Prefix } from "../../ip/prefix.ts";
import { IPPROTO_SCTP, IPPROTO_TCP, IPPROTO_UDP, PORT_MAX } from "../../ip/protocol.ts";
import { dnatChainOf } from "../upstream-names.ts";
import { MULTIPORT_PLACES } from "../writer/extensions.ts";
import type { Backend } from "../writer/rule-table.ts";
import { IPTABLES_COMMENT_MAX, IptablesRule, type PortRange } from "../writer/rule.ts";
import { Claims, type Forward, forwardsTo, hostPortsOf } from "./mapping.ts";
import { conditionsFor, type Publication } from "./publication.ts";

export const DISPATCH_CHAIN = "CNI-HOSTPORT-DNAT";
export const MASQUERADE_CHAIN = "CNI-HOSTPORT-MASQ";
export const MARK_CHAIN = "CNI-HOSTPORT-SETMARK";

/** 127.0.0.0/8 or ::1/128. */
export function loopbackPrefix(family: Family): Prefix {
  const bytes = Buffer.alloc(addressSize(family));
  bytes.writeUInt8(family === 4 ? 127 : 1, family === 4 ? 0 : 15);
  return new Prefix(new Address(bytes), family === 4 ? 8 : 128);
}

/** The chains that all pods share, as far as a pod with these options needs them. */
export function sharedChains(options: PortOptions): string[] {
  const marksItself = options.masquerade !== "none" && options.markChain === "";
  return marksItself ? [MARK_CHAIN, MASQUERADE_CHAIN, DISPATCH_CHAIN] : [DISPATCH_CHAIN];
}

/** The rules in those chains, and the jumps to them. */
export function sharedRules(options: PortOptions): IptablesRule[] {
  const rules: IptablesRule[] = [];
  if (sharedChains(options).includes(MARK_CHAIN)) {
    const mark = new IptablesRule(MARK_CHAIN, "MARK");
    mark.comment = "CNI portfwd masquerade mark";
    mark.setsMarkBits = (1 << options.markBit) >>> 0;
    const masquerade = new IptablesRule(MASQUERADE_CHAIN, "MASQUERADE");
    masquerade.markBits = mark.setsMarkBits;
    // Only the rules for the usual bit are sealed, so a seal tells a later ADD what they say without decoding them.
    mark.wantsSeal = options.markBit === DEFAULT_MARK_BIT;
    masquerade.wantsSeal = mark.wantsSeal;
    const jump = new IptablesRule("POSTROUTING", MASQUERADE_CHAIN);
    jump.comment = "CNI portfwd requiring masquerade";
    rules.push(mark, masquerade, jump);
  }
  for (const chain of ["PREROUTING", "OUTPUT"]) {
    const entry = new IptablesRule(chain, DISPATCH_CHAIN);
    entry.isToHost = true;
    rules.push(entry);
  }
  return rules;
}

/** Splits the ranges into as many lists as multiport matches are needed. */
function multiportLists(ranges: readonly PortRange[]): PortRange[][] {
  const lists: PortRange[][] = [];
  let list: PortRange[] = [];
  let places = 0;
  for (const range of ranges) {
    const size = range.first === range.last ? 1 : 2;
    if (places + size > MULTIPORT_PLACES) {
      lists.push(list);
      list = [];
      places = 0;
    }
    list.push(range);
    places += size;
  }
  lists.push(list);
  return lists;
}

function spanOf(ranges: readonly PortRange[]): PortRange {
  const first = ranges.reduce((lowest, range) => Math.min(lowest, range.first), PORT_MAX);
  return { first, last: ranges.reduce((highest, range) => Math.max(highest, range.last), first) };
}

/**
 * The jumps to a container's chain. As upstream's do, they list the ports of all mappings, whatever their family. Our own
 * table has no multiport match, so there one jump spans all ports of a protocol, and the chain tells them apart.
 */
export function jumpRules(publication: Publication, family: Family, backend: Backend): IptablesRule[] {
  const { network, containerId } = publication.owner;
  const comment = `dnat name: "${network}" id: "${containerId}"`;
  const chain = dnatChainOf(network, containerId);
  const jumps: IptablesRule[] = [];
  for (const protocol of [IPPROTO_SCTP, IPPROTO_TCP, IPPROTO_UDP]) {
    const ranges: PortRange[] = [];
    for (const mapping of publication.mappings) {
      if (mapping.protocol === protocol)
        ranges.push({ first: mapping.hostPort, last: mapping.hostPort + mapping.count - 1 });
    }
    if (ranges.length === 0) continue;
    const lists: PortRange[][] = backend === "nftables" ? [[spanOf(ranges)]] : multiportLists(ranges);
    for (const ports of lists) {
      const jump = new IptablesRule(DISPATCH_CHAIN, chain);
      jump.protocol = protocol;
      jump.ports = ports;
      jump.usesMultiport = backend !== "nftables";
      jump.comment = comment.length > IPTABLES_COMMENT_MAX ? `${comment.slice(0, 253)}..` : comment;
      jump.conditions = conditionsFor(publication.options, family);
      jumps.push(jump);
    }
  }
  return jumps;
}

/** A forward for one host address goes ahead of an earlier one for all addresses, which would otherwise hide it. */
function inRuleOrder(forwards: readonly Forward[]): Forward[] {
  const ahead: Forward[] = [];
  const rest: Forward[] = [];
  const hasHostIP = forwards.some((forward) => forward.hostIP !== undefined);
  const claimed = new Claims([]);
  for (const forward of forwards) {
    if (forward.hostIP !== undefined && claimed.overlap(forward)) ahead.push(forward);
    else rest.push(forward);
    if (hasHostIP && forward.hostIP === undefined) claimed.add(forward);
  }
  return [...ahead, ...rest];
}

function portRule(chain: string, target: string, forward: Forward, ports: PortRange): IptablesRule {
  const rule = new IptablesRule(chain, target);
  const hostIP = forward.hostIP;
  if (hostIP !== undefined) rule.destination = new Prefix(hostIP, hostIP.bytes.length * 8);
  rule.protocol = forward.protocol;
  rule.ports.push(ports);
  return rule;
}

/** A run that keeps its port numbers is one rule. Any other needs a rule for each port. */
function addTranslations(rules: IptablesRule[], chain: string, forward: Forward): void {
  const isOneRange = forward.count > 1 && forward.hostPort === forward.containerPort;
  for (let i = 0; i < (isOneRange ? 1 : forward.count); i++) {
    const port = forward.hostPort + i;
    const rule = portRule(chain, "DNAT", forward, isOneRange ? hostPortsOf(forward) : { first: port, last: port });
    rule.toAddress = forward.target;
    rule.toPort = isOneRange ? 0 : forward.containerPort + i;
    rules.push(rule);
  }
}

/** The rules for one of the pod's addresses. Each translation follows the rules that mark its clients for masquerade. */
export function translationRules(publication: Publication, address: Prefix): IptablesRule[] {
  const { owner, options } = publication;
  const chain = dnatChainOf(owner.network, owner.containerId);
  const clients: Prefix[] = [address.network()];
  if (address.address.family === 4) clients.push(new Prefix(loopbackPrefix(4).address.next(), 32));
  const markChain = options.markChain || MARK_CHAIN;
  const rules: IptablesRule[] = [];
  for (const forward of inRuleOrder(forwardsTo(publication.mappings, address.address))) {
    if (options.masquerade === "all") rules.push(portRule(chain, markChain, forward, hostPortsOf(forward)));
    else if (options.masquerade === "local") {
      for (const source of clients) {
        const rule = portRule(chain, markChain, forward, hostPortsOf(forward));
        rule.source = source;
        rules.push(rule);
      }
    }
    addTranslations(rules, chain, forward);
  }
  return rules;
}

/**
 * The rule that goes ahead of a chain's translations, if it needs one. Upstream has none, and its CHECK does not mind.
 * IPv6 cannot route ::1 to a pod, so such a connection is left to be refused, and a client of "localhost" then tries IPv4.
 * A port that is bound to 127.0.0.1 must not answer a neighbour who sends packets for that address.
 */
export function loopbackExemption(translations: readonly IptablesRule[], family: Family): IptablesRule | undefined {
  const first = translations.at(0);
  const isNeeded = family === 6 || translations.some((rule) => rule.destination?.address.isLoopback() === true);
  if (first === undefined || !isNeeded) return undefined;
  const rule = new IptablesRule(first.chain, "RETURN");
  rule.destination = loopbackPrefix(family);
  rule.isFromElsewhere = family === 4;
  return rule;
}

/** What a DNAT rule forwards. Undefined for any other rule. */
export function forwardOf(rule: IptablesRule): Forward | undefined {
  const target = rule.toAddress;
  const ports = rule.ports.at(0);
  if (target === undefined || ports === undefined) return undefined;
  return {
    protocol: rule.protocol,
    hostIP: rule.destination?.address,
    hostPort: ports.first,
    target,
    containerPort: rule.toPort === 0 ? ports.first : rule.toPort,
    count: ports.last - ports.first + 1,
  };
}
