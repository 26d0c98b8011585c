import { decodeAddress } from "../../../src/netlink/route/address.ts";
import { decodeMessages, type Message } from "../../../src/netlink/codec.ts";
import { decodeLink } from "../../../src/netlink/route/link.ts";
import { decodeElements, decodeSetName, jumpTarget, Rule } from "../../../src/netlink/nftables/decode.ts";
import { NFT_MSG_NEWRULE, NFT_MSG_NEWSETELEM } from "../../../src/netlink/nftables/abi.ts";
import { decodeRoute } from "../../../src/netlink/route/route.ts";
import { RTM_NEWADDR, RTM_NEWLINK, RTM_NEWROUTE } from "../../../src/netlink/route/abi.ts";
import { checkStatus, NLMSG_DONE, NLMSG_ERROR } from "../../../src/netlink/socket.ts";

function describeLink(body: Buffer): string {
  const link = decodeLink(body);
  const names = `${link.index} ${link.name} ${link.kind} ${link.mac} ${link.alias}`;
  return `${names} ${link.mtu} ${link.master} ${link.peerIndex} ${link.peerNamespace ?? "-"} ${link.hairpin}`;
}

function describeRule(body: Buffer): string {
  const rule = new Rule(body);
  const expressions = rule.expressions();
  const steps = expressions.map((step) => `${step.name} ${step.key} ${step.subject} ${step.value.toString("hex")}`);
  return `${rule.handle().toString("hex")} ${rule.comment()} ${jumpTarget(expressions) ?? "-"} ${steps.join(",")}`;
}

function describe(message: Message): string {
  const { type, body } = message;
  if (type === NLMSG_ERROR || type === NLMSG_DONE) {
    checkStatus("request", message);
    return "acknowledged";
  }
  if (type === RTM_NEWLINK) return describeLink(body);
  if (type === RTM_NEWADDR) return decodeAddress(body)?.prefix.network().text ?? "";
  if (type === RTM_NEWROUTE) {
    const hops = decodeRoute(body).map((hop) => `${hop.dst.text} ${hop.gateway?.text ?? ""} ${hop.linkIndex}`);
    return hops.join(",");
  }
  if ((type & 0xff) === NFT_MSG_NEWRULE) return describeRule(body);
  if ((type & 0xff) !== NFT_MSG_NEWSETELEM) return decodeSetName(body);
  const elements = decodeElements(body).map((element) => `${element.key.toString("hex")} ${element.comment}`);
  return elements.join(",");
}

export function readDatagram(input: Buffer): string {
  const descriptions = decodeMessages(input).map((message) => describe(message));
  return descriptions.join("; ");
}
