// Reads the result of an ADD from libcni's cache, which keeps it until the attachment's DEL has succeeded.
import type { Attachment } from "../cni/attachment.ts";
import { parseObjectIfWhole } from "../json/parse.ts";
import { SystemError } from "../sys/errno.ts";
import { readBytes } from "../sys/files.ts";

export const RESULT_CACHE_DIRECTORY = "/var/lib/cni/results";

/** The limit is high because an entry also holds the config and the pod's port mappings. */
export const MAX_CACHE_ENTRY_BYTES = 16 * 1024 * 1024;

/** Lists the host links that the owner's ADD reported. There are none without a readable entry. */
export function cachedHostLinkNames(owner: Attachment): string[] {
  const path = `${RESULT_CACHE_DIRECTORY}/${owner.network}-${owner.containerId}-${owner.ifName}`;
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
