// Reads the result of an ADD from libcni's cache, which keeps it until the attachment's DEL has succeeded.
import type { Attachment } from "../cni/attachment.ts";
import { parseObjectIfWhole } from "../json/parse.ts";
import { SystemError } from "../sys/errno.ts";
import { readBytes } from "../sys/files.ts";

/** The second is cri-dockerd's. */
export const CACHE_DIRECTORIES: readonly string[] = ["/var/lib/cni/results", "/var/lib/cni/cache/results"];

/** The limit is high because an entry also holds the config and the pod's port mappings. */
export const MAX_CACHE_ENTRY_BYTES = 16 * 1024 * 1024;

function hostLinkNamesIn(path: string): string[] {
  const names: string[] = [];
  try {
    const result = parseObjectIfWhole(readBytes(path, MAX_CACHE_ENTRY_BYTES), ["result"])?.member("result");
    result?.member("interfaces")?.forEachItem((entry) => {
      if ((entry.member("sandbox")?.text ?? "") === "") names.push(entry.member("name")?.text ?? "");
    });
  } catch (error) {
    if (!(error instanceof SystemError)) throw error;
  }
  return names;
}

/** Lists the host links that the owner's ADD reported. There are none without a readable entry. */
export function cachedHostLinkNames({ network, containerId, ifName }: Attachment): string[] {
  for (const directory of CACHE_DIRECTORIES) {
    const names = hostLinkNamesIn(`${directory}/${network}-${containerId}-${ifName}`);
    if (names.length > 0) return names;
  }
  return [];
}
