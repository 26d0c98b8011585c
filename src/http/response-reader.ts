// Reads one HTTP/1.1 response from bytes as they arrive. It holds no body, and throws on anything malformed.
import { hexDigit, parseDecimal } from "../ip/digits.ts";

/** The limit on the status line and the headers, and again on each chunk's framing and on the trailers. */
const MAX_FRAMING_BYTES = 65536;
const MAX_CHUNK_SIZE_DIGITS = 12;
const NEWLINE = 0x0a;

type Expected = "status" | "header" | "body" | "body-until-close" | "size" | "chunk" | "chunk-end" | "trailer" | "end";

function malformed(problem: string): Error {
  return new Error(`the answer is not valid HTTP: ${problem}`);
}

function parseChunkSize(line: string): number {
  const digits = (line.split(";")[0] ?? "").trim();
  if (digits === "" || digits.length > MAX_CHUNK_SIZE_DIGITS) throw malformed("a chunk has no size");
  let size = 0;
  for (const code of Buffer.from(digits)) {
    if (hexDigit(code) < 0) throw malformed("a chunk has no size");
    size = size * 16 + hexDigit(code);
  }
  return size;
}

export class ResponseReader {
  /** The status code, or 0 until the headers are complete. */
  status = 0;
  /** The Retry-After header, if it is a number of seconds, and otherwise 0. */
  retryAfterSeconds = 0;
  /** Whether the connection may carry another request once this response is complete. */
  allowsReuse = true;
  readonly #onHead: () => void;
  readonly #onBody: (bytes: Buffer) => void;
  #expected: Expected = "status";
  #pendingStatus = 0;
  #line = "";
  #framingBytes = 0;
  #isChunked = false;
  #contentLength = -1;
  /** The bytes that are left of the body, or of the current chunk. */
  #remaining = 0;

  constructor(onHead: () => void, onBody: (bytes: Buffer) => void) {
    this.#onHead = onHead;
    this.#onBody = onBody;
  }

  isComplete(): boolean {
    return this.#expected === "end";
  }

  /** Whether the response is whole if the server closes the connection now. */
  endsWithConnection(): boolean {
    return this.#expected === "body-until-close";
  }

  feed(bytes: Buffer): void {
    let rest = bytes;
    while (rest.length > 0 && !this.isComplete()) {
      const isBody = this.#expected === "body" || this.#expected === "chunk" || this.endsWithConnection();
      rest = rest.subarray(isBody ? this.#takeBody(rest) : this.#takeLine(rest));
    }
    // Bytes that nobody asked for would be read as the next request's answer.
    if (rest.length > 0) this.allowsReuse = false;
  }

  /** Returns the number of bytes taken. */
  #takeBody(bytes: Buffer): number {
    const count = Math.min(bytes.length, this.#remaining);
    this.#remaining -= count;
    this.#framingBytes = 0;
    if (this.#remaining === 0) this.#expected = this.#expected === "chunk" ? "chunk-end" : "end";
    this.#onBody(bytes.subarray(0, count));
    return count;
  }

  /** Returns the number of bytes taken. */
  #takeLine(bytes: Buffer): number {
    const newlineAt = bytes.indexOf(NEWLINE);
    const count = newlineAt < 0 ? bytes.length : newlineAt + 1;
    this.#framingBytes += count;
    if (this.#framingBytes > MAX_FRAMING_BYTES) throw malformed(`its headers are over ${MAX_FRAMING_BYTES} bytes`);
    const line = this.#line + bytes.toString("latin1", 0, count);
    this.#line = newlineAt < 0 ? line : "";
    if (newlineAt >= 0) this.#readLine(line.trim());
    return count;
  }

  #readLine(line: string): void {
    if (this.#expected === "status") this.#readStatus(line);
    else if (this.#expected === "header" && line !== "") this.#readHeader(line);
    else if (this.#expected === "header") this.#startBody();
    else if (this.#expected === "size") {
      this.#remaining = parseChunkSize(line);
      this.#expected = this.#remaining === 0 ? "trailer" : "chunk";
    } else if (this.#expected === "chunk-end") {
      if (line !== "") throw malformed("a chunk is longer than its size");
      this.#expected = "size";
    } else if (line === "") this.#expected = "end";
  }

  #readStatus(line: string): void {
    const words = line.split(" ");
    const version = words[0] ?? "";
    const status = parseDecimal(words[1] ?? "");
    const isHttp1 = version === "HTTP/1.1" || version === "HTTP/1.0";
    if (!isHttp1 || status < 100 || status > 599) throw malformed("it has no status line");
    this.#pendingStatus = status;
    this.allowsReuse = version === "HTTP/1.1";
    this.#expected = "header";
  }

  #readHeader(line: string): void {
    const colonAt = line.indexOf(":");
    if (colonAt < 0) throw malformed("a header has no colon");
    const name = line.slice(0, colonAt).toLowerCase();
    const value = line
      .slice(colonAt + 1)
      .trim()
      .toLowerCase();
    if (name === "content-length") {
      const length = parseDecimal(value);
      const contradicts = this.#contentLength >= 0 && length !== this.#contentLength;
      if (length < 0 || contradicts) throw malformed("its Content-Length is not one number");
      this.#contentLength = length;
    } else if (name === "transfer-encoding") {
      if (value !== "chunked") throw malformed("its Transfer-Encoding is not chunked");
      this.#isChunked = true;
    } else if (name === "connection" && value.includes("close")) this.allowsReuse = false;
    else if (name === "retry-after") this.retryAfterSeconds = Math.max(parseDecimal(value), 0);
  }

  #startBody(): void {
    const status = this.#pendingStatus;
    if (status < 200) {
      this.#expected = "status"; // an interim response, which the real one follows
      return;
    }
    this.status = status;
    this.#framingBytes = 0;
    this.#remaining = this.#contentLength < 0 ? Infinity : this.#contentLength;
    if (status === 204 || status === 304) this.#expected = "end";
    else if (this.#isChunked) this.#expected = "size";
    else if (this.#contentLength < 0) this.#expected = "body-until-close";
    else this.#expected = this.#contentLength === 0 ? "end" : "body";
    this.#onHead();
  }
}
