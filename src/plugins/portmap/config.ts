// portmap's options.
import type { NetConf } from "../../cni/call.ts";
import type { Field } from "../../cni/config-field.ts";
import { CniError } from "../../cni/errors.ts";
import { excerpt, quoted } from "../../cni/messages.ts";
import { isPort, parseProtocol, PORT_MAX } from "../../ip/protocol.ts";
import type { PortMapping } from "../../rules/host-ports/mapping.ts";
import type { Masquerade } from "../../rules/host-ports/records.ts";

/** Keeps a call within the memory that docs/reliability.md states, and the lock free for other pods. */
const MAPPING_LIMIT = 16000;

const DEFAULT_MARK_BIT = 13;

export const PORTMAP_OPTIONS = "snat masqAll markMasqBit externalSetMarkChain conditionsV4 conditionsV6 backend";

export interface PortmapConfig {
  readonly mappings: readonly PortMapping[];
  readonly masquerade: Masquerade;
  readonly markBit: number;
  readonly namesBackend: boolean;
  /** An option that only upstream's plugin can carry out, if there is one. */
  readonly needsUpstream: Field | undefined;
}

function anyInteger(field: Field): number {
  return field.integer(-Number.MAX_SAFE_INTEGER, Number.MAX_SAFE_INTEGER);
}

function parsePort(field: Field, side: string): number {
  const port = anyInteger(field);
  if (isPort(port)) return port;
  throw field.invalid(`Invalid ${side} port number: ${port}`, `use a port from 1 to ${PORT_MAX}`);
}

function parseMapping(item: Field): PortMapping {
  const containerPort = parsePort(item.get("containerPort"), "container");
  const hostPort = parsePort(item.get("hostPort"), "host");
  const field = item.get("protocol");
  const protocol = parseProtocol(field.string());
  if (protocol === undefined)
    throw field.invalid(`unknown protocol ${quoted(field.string())}`, 'use "tcp", "udp" or "sctp"');
  return { protocol, hostIP: item.get("hostIP").address(), hostPort, containerPort };
}

function parseMappings(field: Field): PortMapping[] {
  const count = field.value.items.length;
  if (count > MAPPING_LIMIT) {
    throw field.invalid(`too many port mappings: ${count}`, `list at most ${MAPPING_LIMIT}, or use the host's network`);
  }
  return field.items().map((item) => parseMapping(item));
}

/** For DEL, which must not fail on a bad config: the mappings that an ADD could have made. */
export function usableMappings(conf: NetConf): PortMapping[] {
  return mappingsIfValid(conf.root.peek("runtimeConfig").peek("portMappings"));
}

export function mappingsIfValid(field: Field): PortMapping[] {
  try {
    return parseMappings(field);
  } catch (error) {
    if (error instanceof CniError) return [];
    throw error;
  }
}

function parseMarkBit(root: Field): number {
  const field = root.get("markMasqBit");
  if (!field.isPresent()) return DEFAULT_MARK_BIT;
  const bit = anyInteger(field);
  if (root.get("externalSetMarkChain").isPresent()) {
    throw field.invalid("Cannot specify externalSetMarkChain and markMasqBit", "remove one of the two");
  }
  if (bit < 0 || bit > 31) throw field.invalid("MasqMarkBit must be between 0 and 31", `it is ${bit}`);
  return bit;
}

/** An option that is written in the words of one backend's program. */
interface RawOption {
  readonly field: Field;
  readonly backend: string;
}

function rawOptions(root: Field): RawOption[] {
  const options: RawOption[] = [];
  const chain = root.get("externalSetMarkChain");
  chain.string();
  if (chain.isPresent()) options.push({ field: chain, backend: "iptables" });
  for (const field of [root.get("conditionsV4"), root.get("conditionsV6")]) {
    const first = field.strings().at(0);
    if (first === undefined) continue;
    options.push({ field, backend: first.startsWith("-") || first.startsWith("!") ? "iptables" : "nftables" });
  }
  return options;
}

function validateBackend(field: Field, options: readonly RawOption[]): void {
  if (!field.isPresent()) return;
  const backend = field.string();
  const strangers = options.filter((option) => option.backend !== backend);
  const other = strangers.at(0)?.backend;
  if (other !== undefined) {
    const keys = strangers.filter((option) => option.backend === other).map((option) => option.field.path);
    const problem = `${excerpt(backend)} backend was requested but configuration contains ${other}-specific options`;
    throw field.invalid(`${problem} [${keys.join(" ")}]`, `make it "${other}", or remove those options`);
  }
  if (backend !== "iptables" && backend !== "nftables") {
    throw field.invalid(`unrecognized backend ${quoted(backend)}`, 'use "nftables" or "iptables", or leave it out');
  }
}

export function parsePortmapConfig(conf: NetConf): PortmapConfig {
  const root = conf.root;
  const markBit = parseMarkBit(root);
  const backend = root.get("backend");
  const options = rawOptions(root);
  validateBackend(backend, options);
  const snat = root.get("snat");
  const wanted: Masquerade = root.get("masqAll").boolean() ? "all" : "local";
  return {
    mappings: parseMappings(root.get("runtimeConfig").get("portMappings")),
    masquerade: snat.isPresent() && !snat.boolean() ? "none" : wanted,
    markBit,
    namesBackend: backend.string() === "nftables",
    needsUpstream: options.at(0)?.field ?? (backend.string() === "iptables" ? backend : undefined),
  };
}
