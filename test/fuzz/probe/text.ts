// The parsers of text, each with its result spelt out so that two builds can be compared.
import { parseBridgeConfig, requestedMac } from "../../../src/config/bridge.ts";
import { parseAlias } from "../../../src/attachments/veths/alias.ts";
import type { Call, NetConf } from "../../../src/cni/call.ts";
import { previousResult } from "../../../src/cni/result-parse.ts";
import { resultText } from "../../../src/cni/result-print.ts";
import { validAttachments } from "../../../src/cni/valid-attachments.ts";
import { parseFlannelConfig, renderDelegate } from "../../../src/config/flannel.ts";
import { parseSubnetEnv } from "../../../src/config/subnet-env.ts";
import { parseAddress } from "../../../src/ip/address.ts";
import { parseMac } from "../../../src/ip/mac.ts";
import { parsePrefix, type Prefix } from "../../../src/ip/prefix.ts";
import { parseNetConf } from "./stand-ins.ts";
import { parseIpamConfig } from "../../../src/config/host-local.ts";
import { requestedAddresses } from "../../../src/ipam/requests.ts";
import { parseJson } from "../../../src/json/parse.ts";
import { compactJson, indentedJson, normalise } from "../../../src/json/write.ts";
import { decodeText } from "../../../src/sys/outside-text.ts";

const SUBNET_ENV = "FLANNEL_NETWORK=10.1.0.0/16\nFLANNEL_SUBNET=10.1.0.1/24\nFLANNEL_MTU=1450\nFLANNEL_IPMASQ=true";

function listed(prefixes: readonly Prefix[]): string {
  return prefixes.map((prefix) => prefix.text).join(",");
}

export function readJson(input: Buffer): string {
  const json = parseJson(input);
  return `${compactJson(json)} ${indentedJson(normalise(json))}`;
}

function delegateOf(conf: NetConf): NetConf {
  if (conf.root.peek("type").stringOr("") !== "flannel") return conf;
  parseFlannelConfig(conf);
  return renderDelegate(conf, parseSubnetEnv("subnet.env", SUBNET_ENV));
}

export function readConfig(input: Buffer): string {
  const conf = delegateOf(parseNetConf(input));
  const attachment = { network: conf.name, containerId: "pod", ifName: "eth0" };
  const call: Call = { verb: "ADD", conf, attachment, netns: "", args: "", pluginPath: [] };
  const bridge = parseBridgeConfig(conf, "");
  const previous = previousResult(conf);
  const facts = [
    decodeText(conf.bytes),
    `${bridge.bridge} ${bridge.mtu} ${bridge.masquerade} ${bridge.isGateway} ${bridge.vlans.access}`,
    requestedMac(call),
    previous === undefined ? "" : resultText(previous),
    `${validAttachments(conf)?.list.length ?? -1}`,
  ];
  if (bridge.ipamType === "") return facts.join(" ");
  const sets = parseIpamConfig(conf).sets;
  for (const set of sets) facts.push(`${set.text()}=${set.capacity()}`);
  for (const address of requestedAddresses(call, sets)) facts.push(address.text);
  return facts.join(" ");
}

export function readSubnetEnv(text: string): string {
  const env = parseSubnetEnv("subnet.env", text);
  return `${listed(env.networks)} ${listed(env.subnets)} ${env.mtu} ${env.ipMasq}`;
}

export function readAddress(text: string): string {
  const address = parseAddress(text);
  if (address !== undefined) return `${address.previous().text} ${address.text} ${address.next().text}`;
  const prefix = parsePrefix(text);
  if (prefix !== undefined) return `${prefix.first().text} ${prefix.text} ${prefix.last().text}`;
  const label = parseAlias(text);
  if (label !== undefined) return `${label.rules.join(",")} ${listed(label.addresses)} ${label.owner?.ifName ?? ""}`;
  return parseMac(text) ?? "";
}
