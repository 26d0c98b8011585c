// The readers of the firewall's rules, and of what is stored about host ports.
import { attachmentTag } from "../../../src/cni/attachment.ts";
import type { Family } from "../../../src/ip/address.ts";
import { decodeMessages } from "../../../src/netlink/codec.ts";
import { Rule } from "../../../src/netlink/nftables/decode.ts";
import { forwardOf } from "../../../src/rules/host-ports/layout.ts";
import { Claims, describeForward, type Forward } from "../../../src/rules/host-ports/mapping.ts";
import { OldPorts } from "../../../src/rules/host-ports/old-maps.ts";
import { forwardsOf } from "../../../src/rules/host-ports/publication.ts";
import { parseRecordFile } from "../../../src/rules/host-ports/records.ts";
import { decodeRule } from "../../../src/rules/writer/decode.ts";
import { multiportRanges } from "../../../src/rules/writer/extensions.ts";
import { parseRule } from "../../../src/rules/writer/parse.ts";
import type { IptablesRule } from "../../../src/rules/writer/rule.ts";
import { decodeText } from "../../../src/sys/outside-text.ts";
import { probedOwner } from "./files.ts";

/** Also does with them what an ADD does with a rival's ports. */
function describeForwards(forwards: readonly Forward[]): string {
  const claims = new Claims(forwards);
  return forwards.map((forward) => `${describeForward(forward)} ${claims.cover(forward)}`).join(",");
}

function describeRule(rule: IptablesRule): string {
  const forward = forwardOf(rule);
  const hostBits = `${rule.source?.hostBits() ?? 0} ${rule.destination?.hostBits() ?? 0}`;
  return `${rule.text()}; ${rule.effect()}; ${hostBits}; ${forward === undefined ? "" : describeForwards([forward])}`;
}

/** Reads each message as a rule of either family. */
export function readNftRule(input: Buffer): string {
  const descriptions: string[] = [];
  const families: Family[] = [4, 6];
  for (const message of decodeMessages(input)) {
    const stored = new Rule(message.body);
    const info = stored.matchInfo("multiport");
    if (info !== undefined)
      descriptions.push(
        multiportRanges(info)
          .map(({ first, last }) => `${first}-${last}`)
          .join(","),
      );
    for (const family of families) descriptions.push(describeRule(decodeRule(stored, "chain", family)));
  }
  return descriptions.join("\n");
}

export function readIptablesLine(text: string): string {
  return describeRule(parseRule(text));
}

export function readHostPortRecord(input: Buffer): string {
  const file = parseRecordFile(attachmentTag(probedOwner()), input);
  if (file === undefined) return "foreign";
  const record = file.record;
  if (record === undefined) return file.state;
  const { options, vethIndex } = record.publication;
  const shape = `${options.masquerade} ${options.markBit} ${options.markChain} ${options.backend}`;
  const state = `${vethIndex} ${record.addedAt} ${record.isClosing} ${options.conditionsV4.join(" ")}`;
  return `${shape} ${state} ${describeForwards(forwardsOf(record.publication))}`;
}

/** The input has five parts between bars: an element's comment, key, address and port, and the end of a set's name. */
export function readOldElement(input: Buffer): string {
  let rest = input;
  const next = (): Buffer => {
    const end = rest.indexOf(0x7c);
    const part = end < 0 ? rest : rest.subarray(0, end);
    rest = rest.subarray(part.length + 1);
    return part;
  };
  const old = new OldPorts(decodeText(next()));
  const key = next();
  const address = next();
  const port = next();
  old.add(key, address, port, decodeText(next()));
  const subnets = old.addresses.map((prefix) => `${prefix.network().text} ${prefix.hostBits()}`).join(",");
  const shape = `${old.owner?.ifName ?? "-"} ${old.veth} ${old.masquerade} ${old.markBit}`;
  return `${shape} ${subnets} ${describeForwards(old.forwards())}`;
}
