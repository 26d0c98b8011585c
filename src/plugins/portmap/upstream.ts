// Handing work to upstream's portmap: a call whose options we cannot carry out, and live ports at an uninstall.
import type { Call } from "../../cni/call.ts";
import { runPluginAt } from "../../cni/delegate.ts";
import { CniError, INVALID_CONFIG } from "../../cni/errors.ts";
import { excerpt } from "../../cni/messages.ts";
import { keptPath, PORTMAP } from "../../cni/plugin-names.ts";
import { protocolName } from "../../ip/protocol.ts";
import { type Json, jsonBoolean, jsonList, jsonNumber, jsonObject, jsonString } from "../../json/value.ts";
import type { PortMapping } from "../../rules/host-ports/mapping.ts";
import { HOST_PORT_DIRECTORY, type HostPortRecord } from "../../rules/host-ports/records.ts";
import { sha256 } from "../../sys/digest.ts";
import { ensureSymbolicLink, makeDirectories, realPath } from "../../sys/files.ts";
import { environment, exportVariable } from "../../sys/outside-text.ts";
import { findProgram } from "../../sys/process.ts";

/** Set for the kept plugin. If that is ours too, it refuses the call instead of handing it on for ever. */
const HANDED_OVER = "FLANNELETTE_HANDED_OVER";

/** k3s's plugins are links to one file that goes by the name that it is run under, so we run a link of that name. */
function underOwnName(path: string): string {
  const target = realPath(path);
  const directory = `${HOST_PORT_DIRECTORY}/.upstream-${sha256(target).toString("hex", 0, 8)}`;
  makeDirectories(directory, 0o700);
  ensureSymbolicLink(target, `${directory}/${PORTMAP}`);
  return `${directory}/${PORTMAP}`;
}

/** `reason` says what we cannot do, and `remedy` how to do without it. */
export function requireKeptPortmap(call: Call, reason: string, remedy: string): string {
  const kept = keptPath(PORTMAP);
  const path = environment(HANDED_OVER) === "" ? findProgram(kept, call.pluginPath) : undefined;
  if (path !== undefined) return path;
  const place = `[${excerpt(call.pluginPath.join(" "))}]`;
  throw new CniError(
    INVALID_CONFIG,
    `${reason} needs upstream's portmap`,
    `put it into ${place} as ${kept}, or ${remedy}`,
  );
}

export function runKeptPortmap(path: string, verb: string, call: Call): void {
  exportVariable(HANDED_OVER, "1");
  runPluginAt(underOwnName(path), PORTMAP, verb, call);
}

function mappingJson({ protocol, hostIP, hostPort, containerPort }: PortMapping): Json {
  const json = jsonObject()
    .add("hostPort", jsonNumber(hostPort))
    .add("containerPort", jsonNumber(containerPort))
    .add("protocol", jsonString(protocolName(protocol)));
  return hostIP === undefined ? json : json.add("hostIP", jsonString(hostIP.text));
}

/** The input with which upstream's ADD makes the ports of a record, and its DEL removes them. */
export function upstreamConfigOf({ publication, mappings }: HostPortRecord): Json {
  // The newest version that every release since 0.8 takes.
  const version = jsonString("0.4.0");
  const ips = publication.addresses.map((address) =>
    jsonObject()
      .add("version", jsonString(`${address.address.family}`))
      .add("address", jsonString(address.text)),
  );
  const config = jsonObject()
    .add("cniVersion", version)
    .add("name", jsonString(publication.owner.network))
    .add("type", jsonString(PORTMAP))
    .add("snat", jsonBoolean(publication.masquerade !== "none"))
    .add("masqAll", jsonBoolean(publication.masquerade === "all"))
    .add("markMasqBit", jsonNumber(publication.markBit))
    .add("runtimeConfig", jsonObject().add("portMappings", jsonList(mappings.map((mapping) => mappingJson(mapping)))))
    .add("prevResult", jsonObject().add("cniVersion", version).add("ips", jsonList(ips)));
  return publication.namesBackend ? config.add("backend", jsonString("nftables")) : config;
}
