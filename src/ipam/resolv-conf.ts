// Reading the DNS settings from `ipam.resolvConf`.
import { CniError, INVALID_CONFIG } from "../cni/errors.ts";
import { type Dns, noDns } from "../cni/result.ts";
import { messageOf } from "../sys/errno.ts";
import { readText } from "../sys/files.ts";
import { trimmedLines } from "../sys/hand-edited-text.ts";

const MAX_FILE_BYTES = 64 * 1024;

function parseResolvConf(text: string): Dns {
  const nameservers: string[] = [];
  const search: string[] = [];
  const options: string[] = [];
  let domain = "";
  for (const line of trimmedLines(text)) {
    const spaced = line.split("\t").join(" ");
    const words = spaced.split(" ").filter((word) => word !== "");
    const keyword = words[0] ?? "";
    const first = words[1] ?? "";
    if (first === "") continue;
    if (keyword === "nameserver") nameservers.push(first);
    else if (keyword === "domain") domain = first;
    else if (keyword === "search") search.push(...words.slice(1));
    else if (keyword === "options") options.push(...words.slice(1));
  }
  return { nameservers, domain, search, options };
}

/** An empty path means no DNS settings. */
export function readResolvConf(path: string): Dns {
  if (path === "") return noDns();
  try {
    const text = readText(path, MAX_FILE_BYTES);
    if (text.includes("\0")) throw new Error(`${path} has NUL bytes: save it as UTF-8, not UTF-16`);
    return parseResolvConf(text);
  } catch (error) {
    const remedy = "ipam.resolvConf: name a readable resolv.conf, or leave it out";
    throw new CniError(INVALID_CONFIG, messageOf(error), remedy);
  }
}
