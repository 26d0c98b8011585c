// Reading the config from stdin, within the limits on its size.
import { abridge } from "../json/abridge.ts";
import { JsonLimitError, JsonSyntaxError, parseJson } from "../json/parse.ts";
import type { Json } from "../json/value.ts";
import { SystemError } from "../sys/errno.ts";
import { readToEnd } from "../sys/file.ts";
import { STDIN } from "../sys/libc-api.ts";
import { decodeText } from "../sys/outside-text.ts";
import { streamReader } from "../sys/process.ts";
import { CniError, DECODING_FAILURE, IO_FAILURE } from "./errors.ts";

export const MAX_STDIN_BYTES = 8 * 1024 * 1024;
const STDIN_TIMEOUT_MS = 30000;

/** DEL finds a pod by these members, in any of our plugins. */
const NEEDED_BY_DEL =
  "name cniVersion type logFile dataDir subnetFile bridge ipMasq ipMasqBackend prevResult " +
  "ipam ipam.type ipam.dataDir runtimeConfig runtimeConfig.portMappings " +
  "delegate delegate.type delegate.bridge delegate.ipMasq delegate.ipMasqBackend";

interface Input {
  readonly json: Json;
  readonly bytes: Buffer;
}

export function undecodable(problem: string, remedy: string): CniError {
  return new CniError(DECODING_FAILURE, `error unmarshall network config: ${problem}`, remedy);
}

/** Parses a config within the limits. A byte that is not UTF-8 counts as three, its size once decoded. */
function parseWithinLimits(bytes: Buffer): Input {
  if (bytes.length > MAX_STDIN_BYTES) throw new JsonLimitError(`more than the limit of ${MAX_STDIN_BYTES} bytes`);
  if (bytes.length * 3 > MAX_STDIN_BYTES && Buffer.byteLength(decodeText(bytes)) > MAX_STDIN_BYTES)
    throw new JsonLimitError(`the limit is ${MAX_STDIN_BYTES} bytes, and each that is not UTF-8 counts as three`);
  return { json: parseJson(bytes), bytes };
}

function withCniErrors(read: () => Input): Input {
  try {
    return read();
  } catch (error) {
    if (error instanceof JsonLimitError)
      throw undecodable(error.message, "make the config or the pod's annotations smaller");
    if (error instanceof JsonSyntaxError) throw undecodable(error.message, "the config must be one JSON object");
    if (error instanceof SystemError) throw new CniError(IO_FAILURE, `error reading from stdin: ${error.message}`, "");
    throw error;
  }
}

export function parseInput(bytes: Buffer): Input {
  return withCniErrors(() => parseWithinLimits(bytes));
}

/**
 * Reads stdin. DEL abridges a config that is past the limits, and the other verbs refuse it. A runtime repeats the
 * config of a refused ADD in its DEL, and keeps the pod until that succeeds.
 */
export function readInput(verb: string): Input {
  return withCniErrors(() => {
    const read = streamReader(STDIN, "stdin", STDIN_TIMEOUT_MS);
    const enough = MAX_STDIN_BYTES + 1;
    const start = readToEnd("stdin", enough, (into, position) =>
      position < enough ? read(into.subarray(0, enough - position)) : 0,
    );
    try {
      return parseWithinLimits(start);
    } catch (error) {
      if (verb !== "DEL" || !(error instanceof JsonLimitError)) throw error;
    }
    return parseInput(abridge(start, read, NEEDED_BY_DEL.split(" ")));
  });
}
