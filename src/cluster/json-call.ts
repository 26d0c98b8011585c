// A request whose answer is JSON, which is sifted as it arrives, and helpers for reading what is left of it.
import { excerpt } from "../cni/messages.ts";
import { type HttpClient, type HttpReply, type HttpRequest, isSuccess } from "../http/client.ts";
import { textAt } from "../json/members.ts";
import { parseObjectIfWhole } from "../json/parse.ts";
import { JsonSieve, type Selection } from "../json/sieve.ts";
import { JSON_NULL, type Json } from "../json/value.ts";

/** How a call has ended. */
export interface CallResult {
  /** The HTTP status, or 0 if there was no response. */
  readonly status: number;
  /** What went wrong, fit for the log. It is empty after a success. */
  readonly failure: string;
  /** Whether the connection has failed, as opposed to the server refusing or sending nonsense. */
  readonly wasCut: boolean;
  /** Whether a stream has only reached the end of its time. */
  readonly hasExpired: boolean;
  readonly retryAfterMs: number;
  /** The answer to a call that is no stream, without its items. Otherwise null. */
  readonly document: Json;
}

/** Takes an answer piece by piece. If one of these throws, the call ends with that message as its failure. */
export interface JsonReader {
  readonly selection: Selection;
  readonly onAccepted: () => void;
  readonly onItem: (item: Json) => void;
  readonly onDocument: (document: Json) => void;
}

/** Makes the reader for a call that needs only `CallResult.document`, and perhaps the items of one list. */
export function readerOf(selection: Selection, onItem: (item: Json) => void): JsonReader {
  return { selection, onAccepted: () => {}, onItem, onDocument: (_document) => {} };
}

export function failedCall(failure: string): CallResult {
  return { status: 0, failure, wasCut: false, hasExpired: false, retryAfterMs: 0, document: JSON_NULL };
}

/** Both servers explain a refusal under "message". A proxy may repeat the request, so its secrets are taken out. */
function describeRefusal({ status, errorBody }: HttpReply, secrets: readonly string[]): string {
  const message = textAt(parseObjectIfWhole(Buffer.from(errorBody), ["message"]) ?? JSON_NULL, "message");
  let text = message === "" ? errorBody.trim() : message;
  for (const secret of secrets) if (secret !== "") text = text.split(secret).join("(secret)");
  return text === "" ? `status ${status}` : `status ${status}: ${excerpt(text)}`;
}

export function callForJson(
  client: HttpClient,
  request: HttpRequest,
  secrets: readonly string[],
  reader: JsonReader,
  onEnd: (result: CallResult) => void,
): void {
  const isStream = request.streamMs > 0;
  const documents: Json[] = [];
  const sieve = new JsonSieve(reader.selection, reader.onItem, (document) => {
    if (documents.length > 0) throw new Error("the answer has more than one JSON value");
    if (!isStream) documents.push(document);
    reader.onDocument(document);
  });
  const failureOf = (reply: HttpReply): string => {
    if (reply.status !== 0 && !isSuccess(reply.status)) return describeRefusal(reply, secrets);
    if (reply.failure !== "") return reply.failure;
    return sieve.isInDocument() || (!isStream && documents.length === 0) ? "the answer's JSON is cut short" : "";
  };
  client.send(request, {
    onAccepted: reader.onAccepted,
    onBody: (bytes) => sieve.feed(bytes),
    onEnd: (reply) => {
      const { status, wasCut, hasExpired, retryAfterMs } = reply;
      const document = documents[0] ?? JSON_NULL;
      onEnd({ status, failure: failureOf(reply), wasCut, hasExpired, retryAfterMs, document });
    },
  });
}

/**
 * Picks how long a watch lasts before it is started anew. That bounds the harm of a proxy that keeps the connection
 * open but passes nothing on. The time is random, so that the nodes do not all come back at once.
 */
export function watchDurationMs(timeoutMs: number): number {
  return timeoutMs * 4 * (1 + Math.random());
}

/** Whether the text can stand in a header. A line break in a token would start another header. */
export function isHeaderSafe(text: string): boolean {
  for (const code of Buffer.from(text)) if (code <= 0x20 || code >= 0x7f) return false;
  return true;
}
