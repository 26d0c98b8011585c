// Encoding an `IptablesRule` as nftables expressions, in the form that iptables-nft reads or in nft's native form.
import type { Family } from "../../ip/address.ts";
import type { RuleBody } from "../../netlink/nftables/expressions.ts";
import { MAX_NFT_COMMENT_BYTES } from "../../netlink/nftables/table.ts";
import { matchesOf, targetOf } from "./extensions.ts";
import { type IptablesRule, RELATED_OR_ESTABLISHED } from "./rule.ts";

/** Adds the matches that both forms share. */
function addHeaderMatches(body: RuleBody, rule: IptablesRule, family: Family): void {
  const { source, destination, inInterface } = rule;
  if (rule.outInterface !== "") body.matchOutputName(rule.outInterface, rule.negatesOutInterface);
  if (inInterface.endsWith("+")) body.matchInputPrefix(inInterface.slice(0, -1));
  else if (inInterface !== "") body.matchInputName(inInterface);
  if (rule.protocol !== 0) body.matchProtocol(family, rule.protocol);
  if (source !== undefined) body.matchSource(source, rule.negatesSource);
  if (destination === undefined) return;
  if (rule.negatesDestination) body.excludeDestination(destination);
  else body.matchDestination(destination);
}

function addVerdict(body: RuleBody, target: string): void {
  if (target === "ACCEPT") body.accept();
  else if (target === "DROP") body.drop();
  else if (target === "RETURN") body.return();
  else body.jump(target);
}

/** Encodes a rule with iptables' extensions. iptables refuses a whole table that has a native set, NAT or fib. */
export function encodeForIptables(body: RuleBody, rule: IptablesRule, family: Family): void {
  addHeaderMatches(body, rule, family);
  for (const { name, revision, info } of matchesOf(rule)) body.extension("match", name, revision, info);
  body.counter();
  const target = targetOf(rule, family);
  if (target === undefined) addVerdict(body, rule.target);
  else body.extension("target", target.name, target.revision, target.info);
}

/** Encodes a rule without iptables' kernel modules. The rule may have at most one range of ports. */
export function encodeNatively(body: RuleBody, rule: IptablesRule, family: Family): void {
  if (rule.connectionStates !== 0) {
    // iptables numbers the other states differently.
    if (rule.connectionStates !== RELATED_OR_ESTABLISHED) throw new Error("this state has no native form");
    body.matchConnectionStates(RELATED_OR_ESTABLISHED);
  }
  addHeaderMatches(body, rule, family);
  if (rule.isToHost) body.matchLocalDestination();
  if (rule.isFromOtherHost) body.excludeLocalSource();
  if (rule.markBits !== 0) body.matchMark(rule.markBits, rule.isWholeMark);
  for (const { first, last } of rule.ports) body.matchPorts(first, last);
  const address = rule.toAddress;
  if (address !== undefined) body.dnat(address, rule.toPort);
  else if (rule.target === "MASQUERADE") body.masquerade(rule.isFullyRandom);
  else if (rule.target === "MARK") body.setMarkBits(rule.setsMarkBits);
  else addVerdict(body, rule.target);
}

/** Returns the comment without quotation marks, with which nft could not load a saved ruleset. */
export function nativeComment(rule: IptablesRule): string {
  return rule.comment.split('"').join("").slice(0, MAX_NFT_COMMENT_BYTES);
}
