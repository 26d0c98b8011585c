// libcni's cache, where runtimes keep each attachment's arguments and result until its DEL. It is the only place that
// names the pods that upstream's plugins added. It outlives a reboot, so an entry alone proves no pod.
import { CACHE_DIRECTORIES, MAX_CACHE_ENTRY_BYTES } from "../../attachments/cached-result.ts";
import { type Attachment, attachmentKey } from "../../cni/attachment.ts";
import { Field } from "../../cni/config-field.ts";
import { CniError } from "../../cni/errors.ts";
import { parseResult } from "../../cni/result-parse.ts";
import type { Result } from "../../cni/result.ts";
import { parseObjectIfWhole } from "../../json/parse.ts";
import { type Json, JSON_NULL } from "../../json/value.ts";
import type { Link } from "../../netlink/route/link.ts";
import { EACCES, errnoOf, SystemError } from "../../sys/errno.ts";
import { listDirectory, readBytes } from "../../sys/files.ts";
import { decodeText } from "../../sys/outside-text.ts";

export interface CachedAttachment {
  /** Behind Multus, the network is Multus's own. */
  readonly owner: Attachment;
  /** "namespace/name" */
  readonly pod: string | undefined;
  readonly result: Result;
  /** The arguments that the runtime offered to the plugins, such as `portMappings`. */
  readonly capabilities: Field;
}

/** Finds the pod's name in `cniArgs`, which is a list of pairs. */
function podIn(args: Json): string | undefined {
  const valueOf = (key: string): string | undefined =>
    args.items.find((pair) => pair.items.at(0)?.text === key)?.items.at(1)?.text;
  const name = valueOf("K8S_POD_NAME");
  return name === undefined ? undefined : `${valueOf("K8S_POD_NAMESPACE") ?? ""}/${name}`;
}

/** Reads an entry. One that is torn, foreign or unreadable is skipped, which costs only a pod's name. */
function readEntry(path: string): CachedAttachment | undefined {
  try {
    const root = new Field("", parseObjectIfWhole(readBytes(path, MAX_CACHE_ENTRY_BYTES)) ?? JSON_NULL);
    if (root.get("kind").string() !== "cniCacheV1") return undefined;
    const network = root.get("networkName").string();
    return {
      owner: { network, containerId: root.get("containerId").string(), ifName: root.get("ifName").string() },
      pod: podIn(root.get("cniArgs").value),
      result: parseResult(root.get("result"), "0.3.1"),
      capabilities: root.get("capabilityArgs"),
    };
  } catch (error) {
    if (error instanceof CniError || error instanceof SystemError) return undefined;
    throw error;
  }
}

export interface CachedConfig {
  readonly path: string;
  readonly text: string;
}

/** Returns the config that the runtime used for an attachment. */
export function cachedConfigOf({ network, containerId, ifName }: Attachment): CachedConfig | undefined {
  for (const directory of CACHE_DIRECTORIES) {
    const path = `${directory}/${network}-${containerId}-${ifName}`;
    try {
      const encoded = parseObjectIfWhole(readBytes(path, MAX_CACHE_ENTRY_BYTES), ["config"])?.member("config")?.text;
      if (encoded !== undefined) return { path, text: decodeText(Buffer.from(encoded, "base64")) };
    } catch (error) {
      if (!(error instanceof SystemError)) throw error;
    }
  }
  return undefined;
}

/** Lists the entries, or none without root. */
function entryNames(directory: string): string[] {
  try {
    return listDirectory(directory);
  } catch (error) {
    if (errnoOf(error) === EACCES) return [];
    throw error;
  }
}

/** The cache is read on first use. */
export class RuntimeCache {
  readonly #byOwner = new Map<string, CachedAttachment>();
  readonly #byHostLink = new Map<string, CachedAttachment>();
  readonly #podsByContainer = new Map<string, string>();
  readonly #names = new Set<string>();
  #isRead = false;

  #read(): void {
    if (this.#isRead) return;
    this.#isRead = true;
    for (const directory of CACHE_DIRECTORIES) this.#readDirectory(directory);
  }

  #readDirectory(directory: string): void {
    for (const name of entryNames(directory)) {
      this.#names.add(name);
      const entry = name.endsWith("-lo") ? undefined : readEntry(`${directory}/${name}`);
      if (entry === undefined) continue;
      this.#byOwner.set(attachmentKey(entry.owner), entry);
      const pod = entry.pod;
      if (pod !== undefined) this.#podsByContainer.set(entry.owner.containerId, pod);
      for (const link of entry.result.interfaces) {
        if (link.sandbox === "") this.#byHostLink.set(link.name, entry);
      }
    }
  }

  /** Finds an entry by container and interface, whatever the network. */
  of(owner: Attachment): CachedAttachment | undefined {
    this.#read();
    return this.#byOwner.get(attachmentKey(owner));
  }

  /** Whether the runtime has run the loopback plugin for the container. */
  hasLoopback(containerId: string): boolean {
    this.#read();
    return this.#names.has(`cni-loopback-${containerId}-lo`);
  }

  podOf(containerId: string): string | undefined {
    this.#read();
    return this.#podsByContainer.get(containerId);
  }

  behind(hostVeth: Link): CachedAttachment | undefined {
    this.#read();
    return this.#byHostLink.get(hostVeth.name);
  }
}
