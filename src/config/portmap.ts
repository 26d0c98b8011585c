// portmap's options.
import { isIdentifier } from "../cni/attachment.ts";
import type { NetConf } from "../cni/call.ts";
import type { Field } from "../cni/config-field.ts";
import { CniError } from "../cni/errors.ts";
import { excerpt, quoted } from "../cni/messages.ts";
import { isPort, parseProtocol, PORT_MAX } from "../ip/protocol.ts";
import { type BackendRequest, CHAIN_LENGTH, type Masquerade, type PortOptions } from "./firewall-options.ts";
import { foldRuns, type PortMapping } from "./port-mapping.ts";

/** How many mappings a pod may have, where a run of consecutive ports counts as one. It bounds a call's memory. */
const RUN_LIMIT = 20000;
export const DEFAULT_MARK_BIT = 13;

export const PORTMAP_OPTIONS = "snat masqAll markMasqBit externalSetMarkChain conditionsV4 conditionsV6 backend";

export interface PortmapConfig {
  readonly mappings: readonly PortMapping[];
  readonly options: PortOptions;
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
  return { protocol, hostIP: item.get("hostIP").address(), hostPort, containerPort, count: 1 };
}

function parseMappings(field: Field): PortMapping[] {
  const listed: PortMapping[] = [];
  field.forEachItem((item) => void listed.push(parseMapping(item)));
  const mappings = foldRuns(listed);
  if (mappings.length <= RUN_LIMIT) return mappings;
  const remedy = `list at most ${RUN_LIMIT} ports or runs of consecutive ports, or use the host's network`;
  throw field.invalid(`too many port mappings: ${mappings.length}`, remedy);
}

/** Whether the runtime has sent any mappings. It never fails, since DEL must not on a bad config. */
export function hasMappings(conf: NetConf): boolean {
  const field = conf.root.peek("runtimeConfig").peek("portMappings");
  return field.value.kind === "list" ? field.value.items.length > 0 : field.isPresent();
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

function validateBackend(field: Field, backend: string, options: readonly RawOption[]): void {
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

/** A line break would end the rule in either program's input. nft also has other signs that end or hide a rule. */
function parseConditions(field: Field, backend: BackendRequest): string[] {
  const forbidden = backend === "nftables" ? ["\n", "\r", ";", "#"] : ["\n", "\r"];
  return field.items().map((item) => {
    const word = item.string();
    const sign = forbidden.find((candidate) => word.includes(candidate));
    if (sign === undefined) return word;
    throw item.invalid(`a condition cannot hold ${quoted(sign)}`, "write the words of one rule's match, and no more");
  });
}

function parseMarkChain(field: Field): string {
  const name = field.string();
  if (name === "" || (isIdentifier(name) && name.length <= CHAIN_LENGTH)) return name;
  throw field.invalid(`invalid chain name ${quoted(name)}`, 'name a chain of the nat table, such as "KUBE-MARK-MASQ"');
}

/** Options that are written in the words of one backend's program choose that backend. */
function parseBackend(root: Field): BackendRequest {
  const field = root.get("backend");
  const options = rawOptions(root);
  const first = options.at(0);
  const backend = field.isPresent() || first === undefined ? field.string() : first.backend;
  if (field.isPresent() || first !== undefined) validateBackend(field, backend, options);
  return backend === "iptables" ? "iptables" : backend === "nftables" ? "nftables" : "automatic";
}

export function parsePortmapConfig(conf: NetConf): PortmapConfig {
  const root = conf.root;
  const markBit = parseMarkBit(root);
  const backend = parseBackend(root);
  const snat = root.get("snat");
  const wanted: Masquerade = root.get("masqAll").boolean() ? "all" : "local";
  const options: PortOptions = {
    masquerade: snat.isPresent() && !snat.boolean() ? "none" : wanted,
    markBit,
    markChain: parseMarkChain(root.get("externalSetMarkChain")),
    backend,
    conditionsV4: parseConditions(root.get("conditionsV4"), backend),
    conditionsV6: parseConditions(root.get("conditionsV6"), backend),
  };
  return { mappings: parseMappings(root.get("runtimeConfig").get("portMappings")), options };
}
